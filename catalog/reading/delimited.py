"""CSV and TSV files as people save them: any usual separator, a title above the header, empty rows."""

import csv
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import mode

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv as arrow_csv

from evenrank.catalog.reading.formats import BATCH_BYTES, ROW, BadRowHandler, header_key
from evenrank.errors import InputError

SEPARATORS = ",\t;|"
SAMPLE_LINES = 60


@dataclass(frozen=True)
class Header:
    separator: str
    line: int  # from 0
    cells: list[str]


class DelimitedFile:
    rows: int | None = None

    def __init__(self, path: Path, known_headers: Collection[str]) -> None:
        self._path = path
        with path.open(encoding="utf-8-sig") as file:
            lines = list(islice(file, SAMPLE_LINES))
        if any("\0" in line for line in lines[:1]):  # UTF-16 with no byte-order mark
            raise UnicodeError
        header = _find_header(lines, {header_key(name) for name in known_headers})
        if header is None:
            raise InputError(f"{path} is empty; it needs a header and at least one row")
        self._header = header
        self.headers = header.cells
        self._names = [str(at) for at in range(len(header.cells))]  # headers may be empty, or repeat

    def frames(self, on_bad_row: BadRowHandler) -> Iterator[pl.DataFrame]:
        """Rows have the numbers that a spreadsheet shows."""
        too_long: list[arrow_csv.InvalidRow] = []

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            too_long.append(row)
            return "skip"

        next_row = self._header.line + 1
        with self._open(set_aside) as reader:
            for batch in reader:
                span = np.arange(next_row, next_row + batch.num_rows + len(too_long), dtype=np.uint32)
                numbers = np.setdiff1d(span, [row.number for row in too_long])[: batch.num_rows]
                next_row = int(numbers[-1]) + 1 if len(numbers) else next_row
                while too_long and too_long[0].number < next_row:
                    self._report(too_long.pop(0), on_bad_row)
                frame = pl.DataFrame(batch).insert_column(0, pl.Series(ROW, numbers))
                yield _without_empty_rows(frame.filter(pl.col(ROW) > self._header.line + 1))
        for row in too_long:
            self._report(row, on_bad_row)

    def _open(self, set_aside: Callable[[arrow_csv.InvalidRow], str]) -> arrow_csv.CSVStreamingReader:
        return arrow_csv.open_csv(
            self._path,
            arrow_csv.ReadOptions(
                column_names=self._names,
                skip_rows=self._header.line,
                block_size=BATCH_BYTES // 2,
                use_threads=False,  # or bad rows come without their numbers
            ),
            arrow_csv.ParseOptions(
                delimiter=self._header.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                pad_short_rows=True,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(self._names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _report(self, row: arrow_csv.InvalidRow, on_bad_row: BadRowHandler) -> None:
        if row.text.replace(self._header.separator, "").strip():
            on_bad_row(
                row.number,
                f"{row.actual_columns} cells under {row.expected_columns} headers; "
                f"put double quotes around a value that holds {self._header.separator!r}",
            )


def _without_empty_rows(frame: pl.DataFrame) -> pl.DataFrame:
    if frame.to_series(1).str.contains(r"\S").all(ignore_nulls=False):  # spares a look at every other cell
        return frame
    return frame.filter(pl.any_horizontal(pl.exclude(ROW).str.contains(r"\S")))


def _find_header(lines: list[str], known: set[str]) -> Header | None:
    """The row with most known names; failing that, the first that is as wide as the rows below it."""
    best: tuple[tuple[int, bool, int, int], Header] | None = None
    for separator in SEPARATORS:
        rows = _rows(lines, separator)
        for line, cells in rows.items():
            names = [cell for cell in cells if cell.strip()]
            if not names:
                continue
            width = mode([len(row) for below, row in rows.items() if below > line and any(row)] or [0])
            spans_table = len(cells) >= width > 1 and len(names) > max(1, width // 2)
            rank = (len(known.intersection(map(header_key, names[:500]))), spans_table, -line, len(names))
            if best is None or rank > best[0]:
                best = rank, Header(separator, line, cells)
    return best[1] if best else None


def _rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """Each row's cells, by the line that it starts on: a quoted cell can run over several."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line = {}, 0
    with suppress(csv.Error):  # a cell over the module's limit; the rows above it will do
        for cells in reader:
            rows[line], line = cells, reader.line_num
    return rows
