"""Item ids: their text, and finding those that cannot be used."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenrank.catalog.items import MAX_ID_LENGTH
from evenrank.catalog.keys import KeyIndex, Keys, first_appearances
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


def fingerprints(ids: pl.Series) -> Keys:
    """Keys to number ids by while a file is read. They are quicker than `keys_of`, but must not be stored.

    Two of a million ids share one in fewer than one run in a million. Casting to a Polars Categorical would
    number them too, but takes four times as long, and keeps the text of every id.
    """
    return np.asarray(ids.hash().to_numpy() >> 1).view(np.int64)


def repeated(ids: pl.Series, seen: KeyIndex) -> NDArray[np.bool_]:
    """Which of these ids came before, in this column or in `seen`. Adds them to `seen`."""
    known, repeats = seen.count, np.ones(len(ids), bool)
    repeats[first_appearances(seen.place(fingerprints(ids)), known)] = False
    return repeats
