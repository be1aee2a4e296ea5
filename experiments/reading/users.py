"""The users file: `user_id` and any traits."""

from pathlib import Path

import polars as pl

from evenrank.catalog.reading.cells import finite_numbers
from evenrank.catalog.reading.columns import refuse_lookalikes
from evenrank.catalog.reading.formats import ROW
from evenrank.catalog.reading.inference import infer_readings
from evenrank.catalog.reading.tables import Table
from evenrank.catalog.tones import plain_name
from evenrank.errors import InputError
from evenrank.experiments.reading import values
from evenrank.experiments.reading.files import standard_names

NOT_TRAITS = ("user_id", "variant", ROW)


def read_users(path: Path) -> pl.DataFrame:
    """A row for each user, with traits as numbers, dates or text."""
    source = Table(path, ["user_id"])
    names = {header: plain_name(header) for header in source.headers}
    names |= standard_names(source.headers, ["user_id"], ["new_user"])
    refuse_lookalikes(names, "in the report")
    frames = [frame.rename(names) for frame in source.batches() if len(frame)]
    if not frames:
        raise InputError("it has no rows; give one for each user")
    table = pl.concat(frames)
    traits = [column for column in table.drop(NOT_TRAITS, strict=False) if column.null_count() < len(column)]
    texts = [column.name for column in traits if column.dtype == pl.String]
    inference = infer_readings([table], texts)
    traits = [inference.read(column) if column.name in texts else column for column in traits]
    typed = [_trait(column) for column in traits if not column.dtype.is_nested()]
    table = pl.DataFrame([table[ROW], values.ids(table, "user_id"), *typed])
    table = table.unique(table.columns[1:], keep="first", maintain_order=True)
    repeated = ~table["user_id"].is_first_distinct()
    values.refuse(table, "user_id", repeated, "one row for each user, and this user has an earlier one")
    return table.drop(ROW)


def _trait(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return finite_numbers(column)
    if column.dtype in (pl.Date, pl.Datetime):
        return column.cast(pl.Date)
    # Spellings that differ only in case are one group, under the first of them.
    text = pl.col(column.name)
    return values.text(column).to_frame().select(text.first().over(text.str.to_lowercase())).to_series()
