"""Supply gaps: where the catalog has no relevant item of some tone, which no ranking can mend."""

import time
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from typing_extensions import TypedDict

from retrieval.attributes import attribute_name
from retrieval.errors import UnknownItem
from retrieval.keys import ABSENT
from service.engine import Engine
from service.explain import missing_tones
from service.exposure import FOCAL
from service.queries import Query

GROUPINGS = ("category", "product_type", "type", "department", "brand")  # tried in this order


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
    catalog, rows = engine.retriever.gather(keys[most])
    return catalog.ids.texts(rows[rows != ABSENT])


def supply_gaps(
    engine: Engine, focal_ids: Iterable[str], group_by: str | None = None, most: int = 100
) -> Gaps:
    """Ordered by traffic, the fading count of requests for an item, and then by the size of the gap."""
    retriever, now = engine.retriever, time.time()
    if group_by:
        retriever.check_attribute(group_by)
    grouping = (
        attribute_name(group_by)
        if group_by
        else next((name for name in GROUPINGS if name in retriever.attribute_names), None)
    )
    checked: dict[str | None, int] = defaultdict(int)
    found: dict[str | None, list[ItemGap]] = defaultdict(list)
    for item_id in focal_ids:
        try:
            slate = engine.related(Query(item_id=item_id, k=20, policy="inclusive", diversity=1.0), now)
        except UnknownItem:  # deleted since it was chosen
            continue
        catalog, row = slate.candidates.catalog, slate.candidates.focal_row
        item = catalog.item(row)
        attributes = {attribute_name(name): str(value) for name, value in item.attributes.items()}
        if item.group == retriever.tones.unlabelled and (slate.groups == item.group).all():
            continue  # nothing here shows a person
        category = attributes.get(grouping or "")
        checked[category] += 1
        missing = [
            tone for tone, why in missing_tones(slate).items() if why in ("no_eligible_item", "below_floor")
        ]
        if missing:
            traffic = float(engine.exposure.shown(FOCAL, catalog.index.keys.array[row : row + 1], now)[0][0])
            title, tone = attributes.get("title", attributes.get("name")), retriever.tones.name_of(item.group)
            found[category].append(
                ItemGap(
                    id=item_id,
                    title=title,
                    category=category,
                    skin_tone=tone,
                    traffic=traffic,
                    missing=missing,
                )
            )
    categories = [
        CategoryGap(
            category=category,
            items=checked[category],
            items_with_gap=len(gaps),
            traffic_with_gap=sum(gap["traffic"] for gap in gaps),
            missing={
                tone: count
                for tone in retriever.tones.names
                if (count := sum(tone in gap["missing"] for gap in gaps))
            },
        )
        for category, gaps in found.items()
    ]
    items = [gap for gaps in found.values() for gap in gaps]
    categories.sort(key=lambda gap: (-gap["traffic_with_gap"], -gap["items_with_gap"], gap["category"] or ""))
    items.sort(key=lambda gap: (-gap["traffic"], -len(gap["missing"]), gap["id"]))
    return Gaps(
        grouped_by=grouping,
        checked=sum(checked.values()),
        items_with_gap=len(items),
        categories=categories[:most],
        items=items[:most],
    )
