"""A log's typed columns, from text or native values. A bad value is refused with its row."""

from collections.abc import Callable

import polars as pl

from evenrank.catalog.reading.cells import READINGS, without_missing
from evenrank.catalog.reading.formats import ROW
from evenrank.catalog.reading.ids import as_text
from evenrank.catalog.reading.inference import infer_readings
from evenrank.errors import InputError

TRUTH = {"0": 0, "0.0": 0, "false": 0, "no": 0, "1": 1, "1.0": 1, "true": 1, "yes": 1}
UTC_TIME = pl.Datetime("us")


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


def numbers(column: pl.Series) -> pl.Series:
    """Finite numbers, and null for anything else."""
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        column = as_text(column).str.strip_chars()
    values = column.cast(pl.Float64, strict=False)
    return values.set(~values.is_finite().fill_null(True), None)


def is_blank(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return without_missing(column).is_null()
    return column.is_nan().fill_null(True) if column.dtype.is_float() else column.is_null()


def positions(batch: pl.DataFrame) -> pl.Series:
    column = batch["position"]
    if not column.dtype.is_integer():
        column = numbers(column)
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
    column = numbers(batch[name])
    blank = is_blank(batch[name])
    if (column.is_null() & ~blank).any():
        column = numbers(inferred) if (inferred := _inferred(batch[name])).dtype.is_numeric() else column
        refuse(batch, name, column.is_null() & ~blank, "a plain number, such as 1234.5")
    return None if blank.all() else column.fill_null(0)


def times(batch: pl.DataFrame, name: str) -> pl.Series:
    """UTC times, from dates, text, or seconds to nanoseconds since 1970."""
    column = batch[name]
    if column.dtype.is_temporal():
        parsed = column.cast(UTC_TIME, strict=False)
    elif numbers(column.head(1)).null_count() == 0:
        count = pl.lit(numbers(column))
        # The size gives the unit: each range covers the years 1973 to 2286.
        ranges = [
            pl.when(count.is_between(1e8 * unit, 1e10 * unit)).then(count * (1e6 / unit))
            for unit in (1, 1e3, 1e6, 1e9)
        ]
        parsed = pl.select(pl.coalesce(ranges).cast(pl.Int64).cast(UTC_TIME)).to_series()
    else:
        parsed = _written_times(as_text(column).str.strip_chars().str.replace(r" ?UTC$", "Z"))
    refuse(batch, name, parsed.is_null(), "a time such as 2027-01-31T09:30:00Z")
    return parsed.alias(name)


def _written_times(column: pl.Series) -> pl.Series:
    parsed = column.str.to_datetime("%+", time_unit="us", strict=False).cast(UTC_TIME)
    for reading in ("zoned times", "times", "dates"):
        if parsed.has_nulls():
            parsed = parsed.fill_null(READINGS[reading](column).cast(UTC_TIME))
    if parsed.has_nulls() and (inferred := _inferred(column)).dtype.is_temporal():
        return inferred.cast(UTC_TIME)
    return parsed


def _inferred(column: pl.Series) -> pl.Series:
    """The one reading that fits the whole column, such as day-first dates or decimal commas."""
    if column.dtype != pl.String:
        return column
    return infer_readings([column.to_frame()], [column.name]).read(column)
