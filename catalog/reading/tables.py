"""A Parquet, CSV, TSV or JSON Lines file as a stream of frames."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa

from evenrank.catalog.reading.delimited import DelimitedFile
from evenrank.catalog.reading.formats import BATCH_ROWS, ROW, BadRowHandler, format_of
from evenrank.catalog.reading.jsonlines import JsonLinesFile
from evenrank.catalog.reading.parquet import ParquetFile
from evenrank.errors import InputError


class Table:
    """A table that can be read more than once, as frames with one schema and each row's number in ROW.

    Delimited files give text, with null for an empty cell and no empty rows. `known_headers` helps to tell
    their header from a title above it.
    """

    def __init__(self, path: Path, known_headers: Collection[str]) -> None:
        if not path.exists():
            raise InputError(f"there is no file {path}; check the path")
        if not path.is_file():
            raise InputError(f"{path} is not a file; name a .parquet, .csv, .tsv or .jsonl file")
        self.path = path
        self.format = format_of(path)
        self._source: ParquetFile | JsonLinesFile | DelimitedFile
        with self._explaining_errors():
            if self.format == "parquet":
                self._source = ParquetFile(path)
            elif self.format == "jsonl":
                self._source = JsonLinesFile(path)
            else:
                self._source = DelimitedFile(path, known_headers)
        self.is_text = isinstance(self._source, DelimitedFile)
        self.rows: int | None = self._source.rows
        self.headers = [header.strip() or f"column_{at}" for at, header in enumerate(self._source.headers, 1)]
        if len(set(self.headers)) < len(self.headers):
            repeated = next(header for header in self.headers if self.headers.count(header) > 1)
            raise InputError(f"{path} has two columns named {repeated!r}; rename or remove one")
        for header in self.headers:
            if header.startswith("^") and header.endswith("$"):  # Polars takes such a name for a pattern
                raise InputError(f"{path} has a column named {header!r}; rename it without the ^ or the $")

    def batches(self, on_bad_row: BadRowHandler | None = None) -> Iterator[pl.DataFrame]:
        """A row that cannot be split into cells is an error, unless `on_bad_row` takes it."""
        with self._explaining_errors():
            for frame in self._source.frames(on_bad_row or self.refuse_row):
                frame.columns = [ROW, *self.headers]
                yield from frame.iter_slices(BATCH_ROWS)

    def large_batches(self, headers: list[str], rows: int) -> Iterator[pl.DataFrame]:
        """ROW and only these columns, about `rows` at a time: for a long table of small values, such as a log."""
        if isinstance(self._source, ParquetFile):
            with self._explaining_errors():
                yield from self._source.slices(headers, rows)
            return
        pending: list[pl.DataFrame] = []
        for frame in self.batches():
            pending.append(frame[[ROW, *headers]])
            if sum(map(len, pending)) >= rows:
                yield pl.concat(pending, rechunk=True)
                pending.clear()
        if pending:
            yield pl.concat(pending, rechunk=True)

    def refuse_row(self, row: int, problem: str) -> None:
        raise InputError(f"{self.path}, row {row}: {problem}")

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (UnicodeError, pa.ArrowException, pl.exceptions.PolarsError, OSError) as error:
            if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
                raise InputError(
                    f'{self.path} is not UTF-8 text; save it with that encoding (in Excel, as "CSV UTF-8")'
                ) from error
            raise InputError(
                f"cannot read {self.path} as {self.format} ({str(error).strip()[:200]}); "
                "check that the file is complete and that its extension names its format"
            ) from error
