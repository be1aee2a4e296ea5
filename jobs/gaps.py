"""Supply gaps: where the catalog has no relevant item of some tone, which no ranking can mend."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TypedDict

import numpy as np

from evenrank.catalog.attributes import attribute_name
from evenrank.catalog.keys import ABSENT, keys_of
from evenrank.catalog.protocol import Catalog
from evenrank.catalog.table import Item
from evenrank.catalog.tones import Tones
from evenrank.engine.explain import missing_tones
from evenrank.engine.exposure import FOCAL
from evenrank.engine.pipeline import Engine
from evenrank.engine.slate import Slate
from evenrank.jobs.slates import slates_of

GROUPINGS = ("category", "product_type", "type", "department", "brand")  # tried in this order
MOST_EVEN = {"k": 20, "policy": "inclusive", "diversity": 1.0}
NO_SUPPLY = ("no_eligible_item", "below_floor")


class ItemGap(TypedDict):
    id: str
    title: str | None
    category: str | None
    skin_tone: str | None
    traffic: float
    missing: list[str]


class CategoryGap(TypedDict):
    category: str | None
    items: int
    items_with_gap: int
    traffic_with_gap: float
    missing: dict[str, int]


class Gaps(TypedDict):
    grouped_by: str | None
    checked: int
    items_with_gap: int
    categories: list[CategoryGap]
    items: list[ItemGap]


def busiest_ids(engine: Engine, count: int) -> list[str]:
    """The items that were most often the focal one."""
    keys, traffic = engine.exposure.of_arm(FOCAL)
    most = np.argpartition(-traffic, count)[:count] if len(keys) > count else np.arange(len(keys))
    table, rows = engine.catalog.gather(keys[most])
    return table.ids.texts(rows[rows != ABSENT])


def supply_gaps(engine: Engine, focal_ids: Iterable[str], group_by: str | None) -> Gaps:
    finder = GapFinder(engine, group_by)
    finder.check(focal_ids)
    return finder.gaps()


class GapFinder:
    """Collects gaps over several calls, so that the service can answer requests between them."""

    def __init__(self, engine: Engine, group_by: str | None) -> None:
        self._engine, self._grouping = engine, _grouping(engine.catalog, group_by)
        self._checked: Counter[str | None] = Counter()  # by category
        self._found: dict[str | None, list[ItemGap]] = defaultdict(list)

    def check(self, focal_ids: Iterable[str]) -> None:
        tones = self._engine.catalog.tones
        for slate in slates_of(self._engine, focal_ids, MOST_EVEN, time.time()):
            item = slate.candidates.table.item(slate.candidates.focal_row)
            if item.group == tones.unlabelled and (slate.groups == tones.unlabelled).all():
                continue  # nothing here shows a person
            category = _text(item, self._grouping)
            self._checked[category] += 1
            if missing := _unsupplied(slate):
                (traffic,), _ = self._engine.exposure.shown(FOCAL, keys_of([item.id]), slate.at)
                gap = ItemGap(
                    id=item.id,
                    title=_text(item, "title") or _text(item, "name"),
                    category=category,
                    skin_tone=tones.name_of(item.group),
                    traffic=float(traffic),
                    missing=missing,
                )
                self._found[category].append(gap)

    def gaps(self, limit: int = 100) -> Gaps:
        """Ordered by traffic, the fading count of requests for an item, and then by the size of the gap."""
        tones = self._engine.catalog.tones
        categories = [_summed(gaps, self._checked[name], tones) for name, gaps in self._found.items()]
        items = [gap for gaps in self._found.values() for gap in gaps]
        categories.sort(key=lambda c: (-c["traffic_with_gap"], -c["items_with_gap"], c["category"] or ""))
        items.sort(key=lambda gap: (-gap["traffic"], -len(gap["missing"]), gap["id"]))
        return Gaps(
            grouped_by=self._grouping,
            checked=self._checked.total(),
            items_with_gap=len(items),
            categories=categories[:limit],
            items=items[:limit],
        )


def _grouping(catalog: Catalog, chosen: str | None) -> str | None:
    if not chosen:
        return next((name for name in GROUPINGS if name in catalog.attribute_names), None)
    catalog.check_attribute(chosen)
    return attribute_name(chosen)


def _text(item: Item, attribute: str | None) -> str | None:
    return next(
        (str(value) for name, value in item.attributes.items() if attribute_name(name) == attribute), None
    )


def _unsupplied(slate: Slate) -> list[str]:
    return [tone for tone, why in missing_tones(slate).items() if why in NO_SUPPLY]


def _summed(gaps: list[ItemGap], checked: int, tones: Tones) -> CategoryGap:
    missing = Counter(tone for gap in gaps for tone in gap["missing"])
    return CategoryGap(
        category=gaps[0]["category"],
        items=checked,
        items_with_gap=len(gaps),
        traffic_with_gap=sum(gap["traffic"] for gap in gaps),
        missing={tone: missing[tone] for tone in tones.names if tone in missing},
    )
