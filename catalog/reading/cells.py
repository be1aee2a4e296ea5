"""The ways to read a column of text: as numbers, booleans, dates or lists."""

from collections.abc import Callable
from datetime import datetime
from functools import partial

import polars as pl

from evenrank.catalog.reading.ids import as_text

Reading = Callable[[pl.Series], pl.Series]  # null where a cell does not fit
MISSING = ["", "nan", "na", "n/a", "#n/a", "null", "\\n"]

WHOLE = r"(0|[1-9][0-9]{0,14})"  # no leading zero, and few enough digits for a float
JSON_TEXT = r'"([^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
DAY_FIRST = ("%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y")
MONTH_FIRST = ("%m/%d/%Y", "%m-%d-%Y")
CLEAR_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y")
CLOCKS = ("T%H:%M:%S%.f", " %H:%M:%S%.f", "T%H:%M", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
YEAR = r".*(?-u:\b)[12][0-9]{3}(?-u:\b).*"  # without a four-digit year, 1.2.3 would be a date
SERIAL_DAY = "[345][0-9]{4}"  # a spreadsheet's count of days, for the years 1982 to 2064
SERIAL_START = datetime(1899, 12, 30)


def _only_matching(text: pl.Series, pattern: str) -> pl.Series:
    return text.set(~text.str.contains(f"^({pattern})$").fill_null(False), None).alias("cell")


def plain_minus(text: pl.Series) -> pl.Series:
    return text.str.replace_all("\N{MINUS SIGN}", "-", literal=True)


def _integers(text: pl.Series) -> pl.Series:
    return _only_matching(plain_minus(text), f"-?{WHOLE}").cast(pl.Int64)


def _decimals(text: pl.Series, point: str, thousands: str) -> pl.Series:
    whole = rf"({WHOLE}|[1-9][0-9]{{0,2}}([{thousands}][0-9]{{3}}){{1,4}})"
    fraction = f"[{point}][0-9]+"
    # 12E3 is more likely a code than a number, so an exponent needs a sign or a fraction.
    pattern = rf"-?({whole}({fraction})?([eE][+-][0-9]+)?|{whole}?{fraction}([eE][+-]?[0-9]+)?|inf)"
    digits = _only_matching(plain_minus(text), pattern).str.replace_all(f"[{thousands}]", "")
    return digits.str.replace(point, ".", literal=True).cast(pl.Float64)


def _booleans(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)


def _dates(text: pl.Series, layouts: tuple[str, ...]) -> pl.Series:
    return _first_that_fits(_only_matching(text, YEAR), pl.Date, layouts)


def _times(text: pl.Series, layouts: tuple[str, ...], zone: str = "") -> pl.Series:
    with_clocks = tuple(day + clock + zone for day in layouts for clock in CLOCKS)
    return _first_that_fits(_only_matching(text, f"{YEAR}:.*"), pl.Datetime, with_clocks)


def _first_that_fits(
    text: pl.Series, dtype: type[pl.Date | pl.Datetime], layouts: tuple[str, ...]
) -> pl.Series:
    parsed = text.str.strptime(dtype, layouts[0], strict=False)
    for layout in layouts[1:]:
        if parsed.null_count() == text.null_count():
            break
        parsed = parsed.fill_null(text.str.strptime(dtype, layout, strict=False))
    return parsed


def _serial_dates(text: pl.Series) -> pl.Series:
    return _serial_times(_only_matching(text, SERIAL_DAY)).dt.date()


def _serial_times(text: pl.Series) -> pl.Series:
    days = _only_matching(text, f"{SERIAL_DAY}([.,][0-9]+)?").str.replace(",", ".").cast(pl.Float64)
    seconds = (days * 86_400).round().cast(pl.Int64)
    return pl.select(pl.lit(SERIAL_START) + pl.duration(seconds=pl.lit(seconds))).to_series()


def _lists(text: pl.Series, element: str, dtype: type[pl.DataType]) -> pl.Series:
    return _only_matching(text, rf"\[\s*({element}(\s*,\s*{element})*)?\s*\]").str.json_decode(pl.List(dtype))


def _python_lists(text: pl.Series) -> pl.Series:
    """As pandas saves a list of plain words."""
    words = _only_matching(text, r'[^"\\]*').str.replace_all("'", '"', literal=True)
    return _lists(words, JSON_TEXT, pl.String)


# These look like plain numbers, so they are tried only under a header that names a date.
SERIAL_READINGS: dict[str, Reading] = {"serial dates": _serial_dates, "serial times": _serial_times}
READINGS: dict[str, Reading] = {  # the first that fits wins
    **SERIAL_READINGS,
    "integers": _integers,
    "decimal points": partial(_decimals, point=".", thousands=",\u00a0\u202f"),
    "decimal commas": partial(_decimals, point=",", thousands=".\u00a0\u202f"),
    "booleans": _booleans,
    "dates": partial(_dates, layouts=CLEAR_DATES),
    "day-first dates": partial(_dates, layouts=DAY_FIRST),
    "month-first dates": partial(_dates, layouts=MONTH_FIRST),
    "times": partial(_times, layouts=CLEAR_DATES),
    "zoned times": partial(_times, layouts=CLEAR_DATES[:1], zone="%#z"),
    "day-first times": partial(_times, layouts=DAY_FIRST),
    "month-first times": partial(_times, layouts=MONTH_FIRST),
    "lists of text": partial(_lists, element=JSON_TEXT, dtype=pl.String),
    "Python lists of text": _python_lists,
    "lists of integers": partial(_lists, element=f"-?{WHOLE}", dtype=pl.Int64),
    "lists of decimals": partial(_lists, element=rf"-?{WHOLE}(\.[0-9]+)?", dtype=pl.Float64),
}


def finite_numbers(column: pl.Series) -> pl.Series:
    """Plain numbers from a column of any type, with null for anything else."""
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        column = as_text(column).str.strip_chars()
    values = column.cast(pl.Float64, strict=False)
    return values.set(~values.is_finite().fill_null(True), None)


def without_missing(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars()
    return text.set(text.str.to_lowercase().is_in(MISSING).fill_null(False), None)
