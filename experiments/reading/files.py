"""A table file as large batches of rows under standard column names."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from evenrank.catalog.reading.columns import matching
from evenrank.catalog.reading.formats import ROW
from evenrank.catalog.reading.tables import Table
from evenrank.errors import InputError

BATCH_ROWS = 1_000_000


def log_batches(path: Path, required: Sequence[str], optional: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Only the named columns, and the rows' numbers in `ROW`."""
    table = Table(path, [*required, *optional])
    names = standard_names(table.headers, required, optional)
    if table.format == "parquet":
        yield from _parquet_slices(path, names)
        return
    pending: list[pl.DataFrame] = []
    for frame in table.batches():
        columns = {name: pl.nth(frame.columns.index(header)) for header, name in names.items()}
        pending.append(frame.select(ROW, **columns))
        if sum(map(len, pending)) >= BATCH_ROWS:
            yield pl.concat(pending, rechunk=True)
            pending.clear()
    if pending:
        yield pl.concat(pending, rechunk=True)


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


def _parquet_slices(path: Path, names: dict[str, str]) -> Iterator[pl.DataFrame]:
    """Polars decodes the columns in parallel, and a slice never reads ahead of a slow consumer."""
    try:
        scan = pl.scan_parquet(path, glob=False).rename(str.strip).select(list(names)).rename(names)
        for start in range(0, scan.select(pl.len()).collect().item(), BATCH_ROWS):
            yield scan.slice(start, BATCH_ROWS).collect().with_row_index(ROW, start + 1)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"it cannot be read ({str(error).splitlines()[0]}); export it again") from error
