"""A log's typed columns, from text or native values. A bad value is refused with its row."""

from collections.abc import Callable

import polars as pl

from evenrank.catalog.reading.cells import finite_numbers, without_missing
from evenrank.catalog.reading.formats import ROW
from evenrank.catalog.reading.ids import as_text
from evenrank.catalog.reading.inference import read_inferred
from evenrank.catalog.reading.times import utc_times
from evenrank.errors import InputError

TRUTH = {"0": 0, "0.0": 0, "false": 0, "no": 0, "1": 1, "1.0": 1, "true": 1, "yes": 1}


def refuse(batch: pl.DataFrame, name: str, bad: pl.Series, expected: str) -> None:
    if bad.any():
        row, value = batch.filter(bad).select(ROW, name).row(0)
        found = "is empty" if value in (None, "") else f"is {value!r}"
        raise InputError(f"row {row}: {name} {found}; use {expected}")


def text(column: pl.Series) -> pl.Series:
    """Text as it stands, null where it is empty."""
    column = as_text(column)
    return column.replace("", None) if (column == "").any() else column


def relabelled(column: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Convert a column of few labels by converting each once."""
    column = text(column).fill_null("")
    labels = column.unique()
    return convert(labels).gather(column.cast(pl.Enum(labels)).to_physical()).alias(column.name)


def ids(batch: pl.DataFrame, name: str) -> pl.Series:
    column = text(batch[name])
    refuse(batch, name, column.is_null(), "an id")
    return column


def is_blank(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return without_missing(column).is_null()
    return column.is_nan().fill_null(True) if column.dtype.is_float() else column.is_null()


def positions(batch: pl.DataFrame) -> pl.Series:
    column = batch["position"]
    if not column.dtype.is_integer():
        column = finite_numbers(column)
        refuse(batch, "position", column != column.round(), "a whole number, counting from 1")
    refuse(batch, "position", (column < 1).fill_null(True), "a whole number, counting from 1")
    return column


def actions(batch: pl.DataFrame, name: str, required: bool) -> pl.Series | None:
    """Whether each row had the action, or None if an optional column is empty throughout."""
    column = batch[name]
    if column.dtype == pl.Boolean:
        column = column.cast(pl.UInt8)
    elif not column.dtype.is_numeric():
        column = as_text(column)
        meaning = {label: TRUTH.get(label.strip().lower()) for label in column.unique().drop_nulls()}
        column = column.replace_strict(meaning, default=None, return_dtype=pl.UInt8)
    done = (column == 1).fill_null(False)
    bad = ~(done | (column == 0).fill_null(False))
    if bad.any():
        refuse(batch, name, bad if required else bad & ~is_blank(batch[name]), "0 or 1")
    return None if bad.all() else done


def amounts(batch: pl.DataFrame, name: str) -> pl.Series | None:
    if batch[name].dtype.is_float() and batch[name].is_finite().all(ignore_nulls=False):
        return batch[name].cast(pl.Float64)
    column = finite_numbers(batch[name])
    blank = is_blank(batch[name])
    if (column.is_null() & ~blank).any():
        if (inferred := read_inferred(batch[name])).dtype.is_numeric():
            column = finite_numbers(inferred)
        refuse(batch, name, column.is_null() & ~blank, "a plain number, such as 1234.5")
    return None if blank.all() else column.fill_null(0)


def times(batch: pl.DataFrame, name: str) -> pl.Series:
    parsed = utc_times(batch[name])
    refuse(batch, name, parsed.is_null(), "a time such as 2027-01-31T09:30:00Z")
    return parsed.alias(name)
