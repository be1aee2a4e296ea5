"""The files that a build refuses: those that look damaged, and those that do not fit the settings."""

from collections.abc import Collection, Iterator

from evenrank.catalog.attributes import attribute_name
from evenrank.catalog.protocol import Catalog
from evenrank.engine.pipeline import Engine
from evenrank.engine.settings import Settings
from evenrank.errors import InputError

MOST = 0.5
_REMEDY = "if that is what you mean, add --force"


def refuse_if_cut_short(lost: float) -> None:
    if lost > MOST:
        raise InputError(
            f"this file would remove {lost:.0%} of the published items, so it may be cut short; {_REMEDY}"
        )


def refuse_if_tones_lost(before: int, after: int, has_column: bool) -> None:
    """`before` and `after` count the items that have a tone."""
    if before - after <= MOST * before:
        return
    if not has_column:
        raise InputError(
            f"this file has no skin tone column, and the last one labelled {before:,} items, so lists would no "
            f"longer be diversified; name the column with --tone-column, or {_REMEDY}"
        )
    raise InputError(
        f"this file has a skin tone for {after:,} items, and the last one for {before:,}, so it may have lost "
        f"its labels; {_REMEDY}"
    )


def refuse_if_unfit(catalog: Catalog, settings: Settings, lost_attributes: Collection[str] = ()) -> None:
    """A catalog that workers with these settings would refuse is not published. It has its live changes by now."""
    engine = Engine(catalog, settings)
    for name in _attributes_that_select(engine):
        if attribute_name(name) in lost_attributes:
            raise InputError(
                f"a setting cannot take effect: this file has no values for {name!r}, as the last one had; "
                f"{_REMEDY}"
            )


def _attributes_that_select(engine: Engine) -> Iterator[str]:
    """Those that the settings filter, cap or trigger by. A boost is not among them: no item need have one."""
    for arm in engine.arms.all:
        yield from (condition.attribute for condition in arm.trigger)
        for option in ("filters", "max_per", "exclude_same"):
            yield from arm.defaults.get(option, ())
    for experiment in engine.settings.experiments:
        yield from experiment.trigger
