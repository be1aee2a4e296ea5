"""Live changes to items, and the items that result from them.

A change sets one field of one item, or the whole item. A store need only keep the latest change to
each (item, field): replayed in order, those give the same catalog as the full history.
"""

import base64
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenrank.catalog.attributes import KnownAttributes, attribute_name
from evenrank.catalog.items import Attributes
from evenrank.catalog.table import FileTones, Item
from evenrank.catalog.tones import Tones
from evenrank.errors import InputError

WHOLE, TONE, VECTOR, ATTRIBUTE = "item", "skin_tone", "embedding", "attribute:"
CLEARED = ""  # as a TONE: the file's tone shows again. None, which release 0.1.0 wrote, shows no tone
_NO_ITEM = ""  # the id of a change that only makes an attribute known


class Change(NamedTuple):
    item_id: str
    field: str
    value: Any  # JSON; None for WHOLE deletes the item
    sequence: int = 0  # given by the store: its clock, in microseconds

    @property
    def is_put(self) -> bool:
        return self.field == WHOLE and self.value is not None

    @property
    def is_deletion(self) -> bool:
        return self.field == WHOLE and self.value is None

    @property
    def is_declaration(self) -> bool:
        return self.item_id == _NO_ITEM

    @property
    def attributes(self) -> Attributes:
        """The values that it sets."""
        if self.is_put:
            return dict(self.value[2])
        return dict([self.value]) if self.field.startswith(ATTRIBUTE) else {}


def put(item_id: str, vector: NDArray[np.float32], label: str | None, attributes: Attributes) -> Change:
    return Change(item_id, WHOLE, [pack_vector(vector), label, attributes])


def without_fields(change: Change, fields: list[str]) -> Change:
    """A `put` that leaves these fields as the file has them."""
    return change._replace(value=[*change.value, *fields])


def set_attribute(item_id: str, name: str, value: Any) -> Change:
    return Change(item_id, ATTRIBUTE + attribute_name(name), [name, value])


def declare(attributes: KnownAttributes) -> list[Change]:
    """Changes that keep these attributes known, whether or not any item holds them."""
    return [
        Change(_NO_ITEM, f"{'numeric' if numeric else 'known'}:{name}", [name, numeric])
        for name, numeric in attributes.items()
    ]


def declared(changes: Iterable[Change]) -> Iterator[tuple[str, bool]]:
    """The name of each declared attribute, and whether it is numeric."""
    return (tuple(change.value) for change in changes if change.is_declaration)


def pack_vector(vector: NDArray[np.float32]) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


def changed_items(
    changes: Iterable[Change],
    current: Callable[[str], Item | None],
    tones: Tones,
    dimensions: int,
    file_tones: FileTones | None,
    *,
    on_error: Callable[[Change, InputError], object] | None = None,
) -> dict[str, Item | None]:
    """Each changed item as it ends up; None if it is gone. Adds to `file_tones`.

    A change that does not fit the catalog raises InputError, or is skipped after a call to `on_error`.
    """
    items: dict[str, Item | None] = {}
    for change in changes:
        if change.is_declaration:
            continue
        item_id = change.item_id
        before = items[item_id] if item_id in items else current(item_id)
        no_tone = tones.unlabelled, None
        shown = (before.group, before.label) if before else no_tone
        file_tone = no_tone if file_tones is None else file_tones.get(item_id, shown)
        try:
            after = _changed(before, change, tones, file_tone)
            _check_dimensions(after, dimensions)
        except InputError as error:
            if on_error is None:
                raise
            on_error(change, error)
            continue
        items[item_id] = after
        if file_tones is not None and file_tone != ((after.group, after.label) if after else no_tone):
            file_tones[item_id] = file_tone
    return items


def _check_dimensions(item: Item | None, dimensions: int) -> None:
    if item and len(item.vector) != dimensions:
        raise InputError(
            f"the embedding of {item.id!r} has {len(item.vector)} numbers, and the catalog's have {dimensions}"
        )


def _changed(
    item: Item | None, change: Change, tones: Tones, file_tone: tuple[int, str | None]
) -> Item | None:
    if change.is_put:
        return _replaced(item, change, tones, file_tone)
    if item is None or change.is_deletion:
        return None
    if change.field == TONE:
        group, label = file_tone if change.value == CLEARED else (tones.group_of(change.value), change.value)
        return item._replace(group=group, label=label)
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


def _replaced(item: Item | None, change: Change, tones: Tones, file_tone: tuple[int, str | None]) -> Item:
    vector, label, attributes, *left_out = change.value
    group, label = file_tone if TONE in left_out else (tones.group_of(label), label)
    if left_out:
        fields = set(left_out)
        attributes = {
            name: value
            for source, is_left_out in ((attributes, False), (item.attributes if item else {}, True))
            for name, value in source.items()
            if (ATTRIBUTE + attribute_name(name) in fields) == is_left_out
        }
    vector = item.vector if item and VECTOR in left_out else _unpacked(vector)
    return Item(change.item_id, vector, group, label, attributes)


def _unpacked(text: str) -> NDArray[np.float32]:
    return np.frombuffer(base64.b64decode(text), "<f4")
