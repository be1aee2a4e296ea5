"""An item as the dashboard shows it."""

from collections.abc import AsyncIterator
from typing import Any, TypedDict

from evenrank.catalog.attributes import attribute_name
from evenrank.catalog.columns import Ragged
from evenrank.catalog.keys import Keys, Rows
from evenrank.catalog.table import ItemTable
from evenrank.service.dashboard.cooperative_scan import Scan

CARDS_AT_ONCE = 128


class Card(TypedDict):
    """`title` falls back to the `name` attribute, then the id. Attributes are named as filters name them."""

    id: str
    title: str
    skin_tone: str | None
    skin_tone_label: str | None
    attributes: dict[str, Any]


def card_of(table: ItemTable, row: int) -> Card:
    item = table.item(row)
    attributes = {attribute_name(name): value for name, value in item.attributes.items()}
    titles = (str(attributes.get(name, "")).strip() for name in ("title", "name"))
    return Card(
        id=item.id,
        title=next(filter(None, titles), item.id),
        skin_tone=table.tones.name_of(item.group),
        skin_tone_label=item.label,
        attributes=attributes,
    )


async def cards_of(scan: Scan, keys: Keys) -> AsyncIterator[Card]:
    """The cards of the items that still exist, in the order of `keys`."""
    async for table, rows in scan.items(keys, CARDS_AT_ONCE):
        for row in rows:
            yield card_of(table, row)


def documents(table: ItemTable, rows: Rows) -> list[str]:
    """Each row's `[label, attributes]` as JSON text, which is quicker to search than to decode."""
    columns = table.columns()
    return Ragged(columns["document-spans"], columns["documents"]).texts(rows)
