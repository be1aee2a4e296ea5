"""An item as the dashboard shows it."""

from typing import Any, TypedDict

from evenrank.catalog.attributes import attribute_name
from evenrank.catalog.columns import Ragged
from evenrank.catalog.keys import Rows
from evenrank.catalog.table import ItemTable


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


def documents(table: ItemTable, rows: Rows) -> list[str]:
    """Each row's `[label, attributes]` as JSON, for work on more rows than it pays to decode."""
    columns = table.columns()
    return Ragged(columns["document-spans"], columns["documents"]).texts(rows)
