"""Streamed frames to a Parquet, CSV, TSV or JSON Lines file, written whole or not at all."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from tqdm import tqdm

from evenrank.catalog.files import replacing
from evenrank.catalog.reading.attributes import as_json
from evenrank.catalog.reading.formats import format_of

FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"


def write_table(
    path: Path, frames: Iterable[pl.DataFrame], spreadsheet_safe: bool = False, *, private: bool = False
) -> int:
    """Write frames with the same columns in the format of the extension, and count the rows.

    With `spreadsheet_safe`, delimited text that a spreadsheet would run gets a leading apostrophe.
    A `private` file, such as one with user ids, is readable by its owner alone.
    """
    kind = format_of(path)
    with replacing(path, private=private) as file:
        rest = iter(frames)
        first = next(rest, pl.DataFrame())
        if kind == "parquet":
            return _write_parquet(file, first, rest)
        rows = 0
        for number, frame in enumerate(chain([first], rest)):
            if kind == "jsonl":
                frame.write_ndjson(file)
            else:
                cells = _as_cells(frame.select(first.columns), spreadsheet_safe)
                cells.write_csv(file, separator="\t" if kind == "tsv" else ",", include_header=number == 0)
            rows += frame.height
        return rows


def with_progress(frames: Iterable[pl.DataFrame], doing: str, rows: int | None) -> Iterator[pl.DataFrame]:
    """The same frames, counted on a terminal's standard error."""
    with tqdm(desc=doing, total=rows, unit=" rows", unit_scale=True, disable=None) as bar:
        for frame in frames:
            yield frame
            bar.update(frame.height)


def _write_parquet(file: BinaryIO, first: pl.DataFrame, rest: Iterator[pl.DataFrame]) -> int:
    schema = first.to_arrow().schema
    # Dictionaries do nothing for vectors, and take most of the time.
    flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
    rows = 0
    with pq.ParquetWriter(file, schema, use_dictionary=flat, write_statistics=flat) as writer:
        for frame in chain([first], rest):
            writer.write_table(frame.select(first.columns).to_arrow().cast(schema))
            rows += frame.height
    return rows


def _as_cells(frame: pl.DataFrame, spreadsheet_safe: bool) -> pl.DataFrame:
    cells = frame.with_columns(as_json(column) for column in frame if column.dtype.is_nested())
    if not spreadsheet_safe:
        return cells
    texts = [column for column in cells if column.dtype in (pl.String, pl.Categorical, pl.Enum)]
    cells = cells.with_columns(_escape_formulas(column) for column in texts)
    return cells.rename(dict(zip(cells.columns, _escape_formulas(pl.Series(cells.columns)), strict=True)))


def _escape_formulas(text: pl.Series) -> pl.Series:
    return text.cast(pl.String).str.replace(FORMULA_START, "'${1}")
