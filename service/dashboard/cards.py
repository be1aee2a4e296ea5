"""An item as the dashboard shows it."""

from typing import Any, TypedDict

from retrieval.attributes import attribute_name
from retrieval.catalog import Catalog
from retrieval.columns import Ragged
from retrieval.keys import Rows


class Card(TypedDict):
    """`title` falls back to the `name` attribute, then the id. Attributes are named as filters name them."""

    id: str
    title: str
    skin_tone: str | None
    skin_tone_label: str | None
    attributes: dict[str, Any]


def card_of(catalog: Catalog, row: int) -> Card:
    item = catalog.item(row)
    attributes = {attribute_name(name): value for name, value in item.attributes.items()}
    titles = (str(attributes.get(name, "")).strip() for name in ("title", "name"))
    return Card(
        id=item.id,
        title=next(filter(None, titles), item.id),
        skin_tone=catalog.tones.name_of(item.group),
        skin_tone_label=item.label,
        attributes=attributes,
    )


def documents(catalog: Catalog, rows: Rows) -> list[str]:
    """Each row's `[label, attributes]` as JSON, for work on more rows than it pays to decode."""
    columns = catalog.columns()
    return Ragged(columns["document-spans"], columns["documents"]).texts(rows)
