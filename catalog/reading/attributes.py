"""A frame's columns as each item's attributes."""

import polars as pl

from evenrank.catalog.items import Attributes


def attribute_rows(columns: list[pl.Series], height: int) -> list[Attributes]:
    columns = [_as_json_values(column) for column in columns]
    columns = [column for column in columns if column.null_count() < height]
    if not columns:
        return [{} for _ in range(height)]
    rows = pl.DataFrame(columns).to_dicts()
    for column in columns:
        name = column.name
        for at in column.is_null().arg_true().to_list():
            del rows[at][name]
    return rows


def _as_json_values(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.Array):
        column = column.arr.to_list()
    if not isinstance(column.dtype, pl.List):
        return column.to_frame("v").select(_scalar(pl.col("v"), column.dtype).alias(column.name)).to_series()
    if column.dtype.inner.is_nested():
        return as_json(column)
    lists = column.list.eval(_scalar(pl.element(), column.dtype.inner)).list.drop_nulls()
    return pl.select(pl.when(lists.list.len() > 0).then(lists)).to_series()


def _scalar(value: pl.Expr, dtype: pl.DataType | pl.datatypes.DataTypeClass) -> pl.Expr:
    """Text, a finite number, a boolean or null."""
    if dtype.is_integer() or dtype == pl.Boolean:
        return value
    if dtype.is_numeric():
        # By way of text, a 32-bit 19.99 stays 19.99.
        number = (value.cast(pl.String) if dtype == pl.Float32 else value).cast(pl.Float64)
        return pl.when(number.is_finite()).then(number)
    if isinstance(dtype, pl.Datetime):
        if dtype.time_zone:
            return value.dt.convert_time_zone("UTC").dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
        return value.dt.to_string("%Y-%m-%dT%H:%M:%S%.f")
    if dtype.is_temporal():
        return value.dt.to_string("iso")
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        text = value.cast(pl.String)
        return pl.when(text != "").then(text)
    return pl.when(value.is_null()).then(pl.lit(None, pl.String))  # bytes have no place in JSON


def as_json(column: pl.Series) -> pl.Series:
    """Each value as JSON text."""
    wrapped = column.to_frame("v").to_struct(column.name).struct.json_encode()
    return wrapped.str.strip_prefix('{"v":').str.strip_suffix("}").replace("null", None)
