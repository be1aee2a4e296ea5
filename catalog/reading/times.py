"""A column of any type as times, for tables of events."""

import polars as pl

from evenrank.catalog.reading.cells import READINGS, finite_numbers
from evenrank.catalog.reading.ids import as_text
from evenrank.catalog.reading.inference import read_inferred

UTC_TIME = pl.Datetime("us")


def utc_times(column: pl.Series) -> pl.Series:
    """From dates, text, or seconds to nanoseconds since 1970. Null where a value is no time."""
    if column.dtype.is_temporal():
        return column.cast(UTC_TIME, strict=False)
    if finite_numbers(column.head(1)).has_nulls():
        return _from_text(as_text(column).str.strip_chars().str.replace(r" ?UTC$", "Z"))
    count = pl.lit(finite_numbers(column))
    # The size gives the unit: each range covers the years 1973 to 2286.
    ranges = [
        pl.when(count.is_between(1e8 * unit, 1e10 * unit)).then(count * (1e6 / unit))
        for unit in (1, 1e3, 1e6, 1e9)
    ]
    return pl.select(pl.coalesce(ranges).cast(pl.Int64).cast(UTC_TIME)).to_series()


def _from_text(text: pl.Series) -> pl.Series:
    """Unambiguous layouts may be mixed. Any other, such as day-first, must fit the whole column."""
    parsed = text.str.to_datetime("%+", time_unit="us", strict=False).cast(UTC_TIME)
    for reading in ("zoned times", "times", "dates"):
        if parsed.has_nulls():
            parsed = parsed.fill_null(READINGS[reading](text).cast(UTC_TIME))
    if parsed.has_nulls() and (inferred := read_inferred(text)).dtype.is_temporal():
        return inferred.cast(UTC_TIME)
    return parsed
