"""Live changes to items, and what a run of them adds up to.

A change sets one field of one item, or the whole item. A store need only keep the latest change to
each (item, field): replayed in order, those give the same catalog as the full history.
"""

import base64
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.attributes import attribute_name
from retrieval.catalog import Item
from retrieval.errors import InputError
from retrieval.items import Attributes
from retrieval.tones import Tones

WHOLE, TONE, VECTOR, ATTRIBUTE = "item", "skin_tone", "embedding", "attribute:"


class Change(NamedTuple):
    item_id: str
    field: str
    value: Any  # JSON; None for WHOLE deletes the item
    sequence: int = 0  # given by the store


def put(item_id: str, vector: NDArray[np.float32], label: str | None, attributes: Attributes) -> Change:
    return Change(item_id, WHOLE, [pack_vector(vector), label, attributes])


def set_attribute(item_id: str, name: str, value: Any) -> Change:
    return Change(item_id, ATTRIBUTE + attribute_name(name), [name, value])


def pack_vector(vector: NDArray[np.float32]) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


def outcome(
    changes: Iterable[Change], current: Callable[[str], Item | None], tones: Tones, dimensions: int
) -> dict[str, Item | None]:
    """Each changed item as it ends up; None if it is gone. Raises InputError if a change does not fit."""
    items: dict[str, Item | None] = {}
    for change in changes:
        before = items[change.item_id] if change.item_id in items else current(change.item_id)
        after = items[change.item_id] = _changed(before, change, tones)
        if after and len(after.vector) != dimensions:
            raise InputError(
                f"the embedding of {after.id!r} has {len(after.vector)} numbers, and the catalog's have {dimensions}"
            )
    return items


def _changed(item: Item | None, change: Change, tones: Tones) -> Item | None:
    if change.field == WHOLE:
        if change.value is None:
            return None
        vector, label, attributes = change.value
        return Item(change.item_id, _unpacked(vector), tones.group_of(label), label, attributes)
    if item is None:
        return None
    if change.field == TONE:
        return item._replace(group=tones.group_of(change.value), label=change.value)
    if change.field == VECTOR:
        return item._replace(vector=_unpacked(change.value))
    name, value = change.value
    spelling = next(
        (known for known in item.attributes if attribute_name(known) == attribute_name(name)), name
    )
    attributes = item.attributes | {spelling: value}
    if value is None:
        del attributes[spelling]
    return item._replace(attributes=attributes)


def _unpacked(text: str) -> NDArray[np.float32]:
    return np.frombuffer(base64.b64decode(text), "<f4")
