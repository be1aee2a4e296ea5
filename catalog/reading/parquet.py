"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from evenrank.catalog.reading.formats import BATCH_BYTES, BATCH_ROWS, ROW, BadRowHandler


class ParquetFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with pq.ParquetFile(path) as file:
            self.rows: int | None = file.metadata.num_rows
            self.headers: list[str] = _flattened(pa.Table.from_batches([], file.schema_arrow)).column_names
            groups = range(file.metadata.num_row_groups)
            size = sum(file.metadata.row_group(group).total_byte_size for group in groups)
        self._batch_rows = max(1, min(BATCH_ROWS, BATCH_BYTES * (self.rows or 0) // max(size, 1)))

    def frames(self, on_bad_row: BadRowHandler) -> Iterator[pl.DataFrame]:
        first_row = 1
        # Without a buffer size, a whole row group is loaded, and that can be the whole file.
        with pq.ParquetFile(self._path, buffer_size=1 << 20, pre_buffer=False) as file:
            for batch in file.iter_batches(self._batch_rows):
                frame = pl.DataFrame(_flattened(pa.Table.from_batches([batch])))
                yield frame.with_row_index(ROW, first_row)
                first_row += frame.height

    def slices(self, headers: list[str], rows: int) -> Iterator[pl.DataFrame]:
        """Up to twice as quick as `frames`, but decodes whole row groups, so it does not suit long vectors."""
        scan = pl.scan_parquet(self._path, glob=False).rename(str.strip).select(headers)
        for start in range(0, self.rows or 0, rows):
            yield scan.slice(start, rows).collect().with_row_index(ROW, start + 1)


def _flattened(table: pa.Table) -> pa.Table:
    """A struct's fields become columns, such as `size.width`."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table
