"""A table file as large batches of rows under standard column names."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from evenrank.catalog.reading.columns import matching
from evenrank.catalog.reading.tables import Table
from evenrank.errors import InputError

BATCH_ROWS = 1_000_000


def log_batches(path: Path, required: Sequence[str], optional: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Only the named columns, and the rows' numbers in `ROW`."""
    table = Table(path, [*required, *optional])
    names = standard_names(table.headers, required, optional)
    for frame in table.large_batches(list(names), BATCH_ROWS):
        yield frame.rename(names)


def standard_names(
    headers: Sequence[str], required: Sequence[str], optional: Sequence[str]
) -> dict[str, str]:
    """The standard name of each header that has one, whatever its case or spacing."""
    names: dict[str, str] = {}
    for name in (*required, *optional):
        matches = matching(headers, [name])
        if len(matches) > 1:
            raise InputError(f"the columns {' and '.join(matches)} both mean {name}; remove or rename one")
        names |= dict.fromkeys(matches, name)
    if missing := [name for name in required if name not in names.values()]:
        raise InputError(
            f"it needs a column named {' and one named '.join(missing)}, but has only {', '.join(headers)}; "
            "add or rename a column"
        )
    return names
