"""Which reading each column of text gets: one that fits every cell, so that all batches agree."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from evenrank.catalog.reading.cells import READINGS, SERIAL_READINGS, Reading, without_missing
from evenrank.catalog.reading.formats import header_key
from evenrank.errors import InputError

# Readings that can both fit a cell and disagree about it.
CONFLICTING = (
    ("decimal points", "decimal commas"),
    ("day-first dates", "month-first dates"),
    ("day-first times", "month-first times"),
)
LIKE_AN_AMOUNT = r"^[$€£¥]?\s?-?\d[\d.,]*\s?[€%]?$"
DATE_HEADER = re.compile(  # matches a header_key
    r"(created|updated|modified|added|listed|published|released)(at|on)?|date.*|.*(?<!to)(?<!up)date"
)


@dataclass(frozen=True)
class Inference:
    readings: dict[str, Reading]  # of the columns that are not plain text
    notes: list[str]  # on columns that were read otherwise than a user may expect

    def read(self, text: pl.Series) -> pl.Series:
        if reading := self.readings.get(text.name):
            return reading(without_missing(text)).alias(text.name)
        return text.str.strip_chars().replace(["NaN", "nan"], None)  # among words, NA may be North America


class _Column:
    def __init__(self, header: str) -> None:
        self.header = header
        names_a_date = DATE_HEADER.fullmatch(header_key(header))
        self.fitting = [name for name in READINGS if names_a_date or name not in SERIAL_READINGS]
        self.has_values = False
        self.ambiguous: str | None = None  # a cell on which two fitting readings disagree
        self._why_text: str | None = None

    def see(self, text: pl.Series) -> None:
        cells = without_missing(text.unique(maintain_order=True)).drop_nulls()
        if not len(cells):
            return
        was_numeric = self.has_values and "decimal points" in self.fitting
        self.has_values = True
        # Most readings fail on the first cell, which spares them the rest.
        candidates = [name for name in self.fitting if not READINGS[name](cells.head(1)).has_nulls()]
        values = {name: READINGS[name](cells) for name in candidates}
        self.fitting = [name for name in candidates if not values[name].has_nulls()]
        for one, other in CONFLICTING:
            if self.ambiguous is None and {one, other} <= set(self.fitting):
                self.ambiguous = next(iter(cells.filter(values[one] != values[other])), None)
        if not self.fitting and (was_numeric or 2 * cells.str.contains(LIKE_AN_AMOUNT).sum() > len(cells)):
            self._explain(cells)

    def _explain(self, cells: pl.Series) -> None:
        misfit = cells.filter(READINGS["decimal points"](cells).is_null()).append(cells.head(1))[0]
        if not (misfit.isascii() and misfit.isdigit()):  # a code such as 0042 is meant as text
            self._why_text = misfit[:40]

    def note(self) -> str | None:
        if self._why_text:
            return f"the column {self.header!r} is read as text, not numbers, because of {self._why_text!r}"
        if self.has_values and "serial times" in self.fitting:
            return (
                f"the column {self.header!r} is read as a spreadsheet's dates, in which 46023 is 2026-01-01"
            )
        return None

    def only_reading(self) -> str | None:
        """The name of the reading, if exactly one fits."""
        return self.fitting[0] if len(self.fitting) == 1 else None

    def choose(self, file_conventions: set[str]) -> Reading:
        if self.ambiguous is None or self.only_reading():
            return READINGS[self.fitting[0]]
        like_the_rest = [name for name in self.fitting if _convention(name) in file_conventions]
        if len(like_the_rest) == 1:
            return READINGS[like_the_rest[0]]
        if self.fitting[0].startswith("day-first"):
            doubt = "could be day-first or month-first; write dates as YYYY-MM-DD"
        elif "," in self.ambiguous:
            doubt = "could have a decimal comma or a thousands comma; write numbers as 1200 or 1.2"
        else:
            return READINGS["decimal points"]
        raise InputError(f"{self.ambiguous!r} in the column {self.header!r} {doubt}")


def infer_readings(frames: Iterable[pl.DataFrame], headers: list[str]) -> Inference:
    """An ambiguous column, such as one of 1.200 or 01/02/2024, follows the file's other columns."""
    columns = [_Column(header) for header in headers]
    for frame in frames if columns else ():
        for column in columns:
            if column.fitting:
                column.see(frame[column.header])
        if not any(column.fitting for column in columns):
            break
    typed = [column for column in columns if column.fitting and column.has_values]
    conventions = {_convention(name) for column in typed if (name := column.only_reading())}
    return Inference(
        {column.header: column.choose(conventions) for column in typed},
        [note for column in columns if (note := column.note())],
    )


def read_inferred(column: pl.Series) -> pl.Series:
    """A column of text in the one reading that fits all of it, such as day-first dates or decimal commas."""
    if column.dtype != pl.String:
        return column
    return infer_readings([column.to_frame()], [column.name]).read(column)


def _convention(reading: str) -> str:
    return reading.removesuffix(" dates").removesuffix(" times")
