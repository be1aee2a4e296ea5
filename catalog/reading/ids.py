"""Item ids: their text, and finding those that cannot be used."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenrank.catalog.items import MAX_ID_LENGTH
from evenrank.errors import InputError


def as_text(column: pl.Series) -> pl.Series:
    """Codes as text. Whole floats lose their `.0`: pandas saves integers that way once one is missing."""
    if column.dtype.is_nested():
        raise InputError(f"the column {column.name!r} holds {column.dtype}; it needs one value a row")
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"the column {column.name!r} holds {column.dtype}; save text or numbers") from error


def id_problems(ids: pl.Series) -> dict[int, str]:
    faults = {
        "the id is empty": ids.fill_null("").str.strip_chars() == "",
        f"the id is longer than {MAX_ID_LENGTH} characters": ids.str.len_chars() > MAX_ID_LENGTH,
        "the id holds a NUL character": ids.str.contains("\0", literal=True),
    }
    return {at: problem for problem, found in faults.items() for at in found.arg_true()}


class SeenIds:
    """Remembers ids in 8 bytes each, as sorted runs of hashes that merge as they grow."""

    def __init__(self) -> None:
        self._runs: list[NDArray[np.uint64]] = []

    def add(self, ids: pl.Series) -> NDArray[np.bool_]:
        """Which of these came before, here or in an earlier call."""
        hashes, firsts = np.unique(ids.hash().to_numpy(), return_index=True)
        new = np.ones(len(hashes), bool)
        for run in self._runs:
            new &= run.take(np.searchsorted(run, hashes), mode="clip") != hashes
        run = hashes[new]
        while self._runs and len(self._runs[-1]) <= len(run):
            run = np.sort(np.concatenate([self._runs.pop(), run]), kind="stable")
        if len(run):
            self._runs.append(run)
        repeated = np.ones(len(ids), bool)
        repeated[firsts[new]] = False
        return repeated
