"""Which wins, the catalog file or a live change.

- A file replaces a change that is older than the file, in the fields that it has changed since the previous file.
- A file that drops an item replaces all of that item's older changes.
- Deletions and tone labels are never replaced. A label is a tone set by PATCH, or by a later PUT in its place.

The journal is not edited. A build notes what it replaced, and readers skip that, so a rollback only has to
forget the notes.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from evenrank.catalog.attributes import attribute_name
from evenrank.catalog.changes import (
    ATTRIBUTE,
    CLEARED,
    TONE,
    VECTOR,
    WHOLE,
    Change,
    pack_vector,
    put,
    without_fields,
)
from evenrank.catalog.table import Item


class Replacement(msgspec.Struct, array_like=True, gc=False):
    """Records that a file replaced the live changes to one field, or to the WHOLE item."""

    item_id: str
    field: str
    through: int  # the sequence number of the last of them
    value: Any  # the file's, as a change would set it: for a replica that still has an earlier file
    at: float = 0.0  # when the build ran


@dataclass
class Replaced:
    """All that the builds so far have replaced."""

    by_item: dict[str, dict[str, Replacement]] = field(default_factory=dict)
    everything_through: int = 0  # by release 0.1.0's --prefer-file, which noted one number for all items

    def __iter__(self) -> Iterator[Replacement]:
        return (one for fields in self.by_item.values() for one in fields.values())

    def add(self, replacements: Iterable[Replacement]) -> None:
        for one in replacements:
            fields = self.by_item.setdefault(one.item_id, {})
            fields.pop(one.field, None)  # so that an item's replacements stay in the order of their builds
            fields[one.field] = one

    def fields(self, change: Change) -> list[str]:
        """The fields of this change's item for which a file has replaced all changes as old as this one."""
        if change.sequence <= self.everything_through:
            return [WHOLE]
        fields = self.by_item.get(change.item_id, {})
        return [name for name, one in fields.items() if change.sequence <= one.through]


@dataclass(frozen=True)
class Difference:
    """How an item differs between a file and the previous file."""

    fields: frozenset[str] = frozenset()  # those whose value it changes, gives or removes
    everything: bool = False  # it drops the item, or the user prefers the file


def never_replaced(change: Change) -> bool:
    return change.field == TONE or change.is_deletion or change.is_declaration


def surviving(changes: Iterable[Change], replaced: Replaced) -> Iterator[Change]:
    """What is left of the journal's changes, in their order."""
    labelled: set[str] = set()
    for change in changes:
        if change.field == TONE:
            (labelled.add if change.value else labelled.discard)(change.item_id)
        if never_replaced(change) or not (lost := replaced.fields(change)):
            yield change
        elif not change.is_put:
            if WHOLE not in lost and change.field not in lost:
                yield change
        elif WHOLE not in lost:
            is_label = change.item_id in labelled and change.value[1]
            yield without_fields(change, [name for name in lost if not (name == TONE and is_label)])
        elif change.item_id in labelled:  # the PUT is gone, but the label before it must not return
            yield change._replace(field=TONE, value=change.value[1] or CLEARED)


def replaceable(changes: Iterable[Change], as_of: float) -> list[Change]:
    """Of the surviving changes, those that a file exported at that time may replace."""
    return [change for change in changes if change.sequence < as_of * 1e6 and not never_replaced(change)]


def replacements(
    changes: Iterable[Change], differences: Mapping[str, Difference], rows: Mapping[str, Item]
) -> list[Replacement]:
    """What a file with these rows replaces among the `replaceable` changes."""
    found: dict[tuple[str, str], Replacement] = {}
    for change in changes:
        difference, row = differences[change.item_id], rows.get(change.item_id)
        if difference.everything:
            fields = [change.field if row else WHOLE]
        elif change.is_put:
            fields = sorted(difference.fields)
        else:
            fields = [change.field] if change.field in difference.fields else []
        for name in fields:
            found[change.item_id, name] = Replacement(
                change.item_id, name, change.sequence, _value(row, name)
            )
    return list(found.values())


def _value(row: Item | None, name: str) -> Any:
    if row is None:
        return None
    if name == WHOLE:
        return put(row.id, row.vector, row.label, row.attributes).value
    if name == TONE:
        return row.label and row.label.removesuffix(".0")  # as the file's reader takes a step of a scale
    if name == VECTOR:
        return pack_vector(row.vector)
    name = name.removeprefix(ATTRIBUTE)
    return [name, next((value for key, value in row.attributes.items() if attribute_name(key) == name), None)]
