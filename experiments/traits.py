"""Users' traits as a few ordered groups each."""

import polars as pl

MAX_LEVELS = 8
UNKNOWN = "(unknown)"
OTHER = "(other)"


def pentile(values: pl.Series) -> pl.Series:
    """1 to 5. Equal values share the lowest pentile that they reach, so some pentiles may be empty."""
    return ((values.rank("min") - 1).cast(pl.Int64) * 5 // max(values.count(), 1) + 1).alias(values.name)


def grouped(trait: pl.Series) -> pl.Series | None:
    """The trait as an Enum, or None where it has one value, or a different one for most users."""
    present = trait.drop_nulls()
    if trait.dtype == pl.String:
        counts = present.alias("label").value_counts().sort("count", "label", descending=[True, False])
        if len(counts) > max(MAX_LEVELS, len(present) / 2):
            return None
        levels = counts["label"].head(MAX_LEVELS).to_list()
        labels = trait.set(~trait.is_in(levels).fill_null(True), OTHER)
    else:
        few = present.n_unique() <= MAX_LEVELS
        group = trait.rank("dense") if few else pentile(trait)
        value = pl.col("value")
        ranges = pl.DataFrame({"group": group, "value": trait}).drop_nulls().group_by("group")
        names = {
            key: _written(low) if low == high else f"{_written(low)} to {_written(high)}"
            for key, low, high in ranges.agg(low=value.min(), high=value.max()).sort("group").iter_rows()
        }
        if set(names.values()) == {"0", "1"}:
            names = dict(zip(names, ("no", "yes"), strict=True))
        levels = list(names.values())
        labels = group.replace_strict(names, default=None, return_dtype=pl.String)
    labels = labels.fill_null(UNKNOWN)
    used = set(labels.unique())
    order = [level for level in dict.fromkeys([*levels, OTHER, UNKNOWN]) if level in used]
    return labels.cast(pl.Enum(order)).alias(trait.name) if len(order) > 1 else None


def _written(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:.0f}" if value == round(value) or abs(value) >= 1000 else f"{value:.4g}"
    return str(value)
