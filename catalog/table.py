"""The items, as columns. Rows are in input order; a removed or replaced item leaves a dead row."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenrank.catalog.attributes import Attribute, KnownAttributes, attribute_name
from evenrank.catalog.columns import Column, Ragged
from evenrank.catalog.filters import Filter, apply_condition
from evenrank.catalog.items import Attributes, ItemBatch
from evenrank.catalog.keys import ABSENT, KeyIndex, Rows, key_of, keys_of
from evenrank.catalog.tones import Tones
from evenrank.errors import InputError

# By item id: the group and label in the file, where live changes have hidden them.
FileTones = dict[str, tuple[int, str | None]]


class Item(NamedTuple):
    id: str
    vector: NDArray[np.float32]
    group: int
    label: str | None
    attributes: Attributes


def batch_of(items: list[Item]) -> ItemBatch:
    ids, vectors, groups, labels, attributes = map(list, zip(*items, strict=True))
    return ItemBatch(ids, np.array(vectors, np.float32), np.array(groups, np.int8), labels, attributes)


def items_of(batch: ItemBatch) -> Iterator[Item]:
    return map(
        Item, batch.ids, batch.vectors, batch.groups.tolist(), batch.labels, batch.attributes, strict=True
    )


class ItemTable:
    def __init__(self, tones: Tones, columns: dict[str, Column], attribute_names: list[str]) -> None:
        self.tones = tones
        self.file_tones: FileTones | None = None  # None if release 0.1.0 has overwritten them
        self.vectors, self.groups, self.alive = columns["vectors"], columns["groups"], columns["alive"]
        self.index = KeyIndex(columns["keys"])
        self.ids = Ragged(columns["id-spans"], columns["ids"])
        self._documents = Ragged(columns["document-spans"], columns["documents"])
        self.attributes = {
            name: Attribute(
                columns[f"{at}-keys"],
                columns[f"{at}-numbers"],
                Ragged(columns[f"{at}-member-spans"], columns[f"{at}-members"]),
            )
            for at, name in enumerate(attribute_names)
        }

    @classmethod
    def empty(cls, tones: Tones, dimensions: int, room: int = 0) -> ItemTable:
        columns = {
            "vectors": Column.empty(np.float32, dimensions, room=room),
            "groups": Column.empty(np.int8),
            "alive": Column.empty(np.bool_),
            "keys": Column.empty(np.int64),
            "id-spans": Column.empty(np.int64, 2),
            "ids": Column.empty(np.uint8),
            "document-spans": Column.empty(np.int64, 2),
            "documents": Column.empty(np.uint8),
        }
        return cls(tones, columns, [])

    def columns(self) -> dict[str, Column]:
        columns = {
            "vectors": self.vectors,
            "groups": self.groups,
            "alive": self.alive,
            "keys": self.index.keys,
            "id-spans": self.ids.spans,
            "ids": self.ids.pool,
            "document-spans": self._documents.spans,
            "documents": self._documents.pool,
        }
        for at, attribute in enumerate(self.attributes.values()):
            columns[f"{at}-keys"], columns[f"{at}-numbers"] = attribute.keys, attribute.numbers
            columns[f"{at}-member-spans"] = attribute.members.spans
            columns[f"{at}-members"] = attribute.members.pool
        return columns

    @property
    def rows(self) -> int:
        return self.groups.used

    @property
    def dimensions(self) -> int:
        return int(self.vectors.array.shape[1])

    def find(self, item_id: str) -> int:
        row = self.index.row(key_of(item_id))
        return row if row != ABSENT and self.alive.array[row] else ABSENT

    def get(self, item_id: str) -> Item | None:
        row = self.find(item_id)
        return None if row == ABSENT else self.item(row)

    def item(self, row: int) -> Item:
        label, attributes = msgspec.json.decode(self._documents.at(row))
        group = int(self.groups.array[row])
        return Item(self.ids.at(row).decode(), self.vectors.array[row], group, label, attributes)

    def batches(self, size: int = 20_000) -> Iterator[ItemBatch]:
        living = np.flatnonzero(self.alive.values)
        for start in range(0, len(living), size):
            yield batch_of([self.item(row) for row in living[start : start + size].tolist()])

    def attribute(self, name: str) -> Attribute:
        try:
            return self.attributes[attribute_name(name)]
        except KeyError:
            known = ", ".join(self.attributes) or "none"
            raise InputError(f"the catalog has no attribute {name!r}; it has: {known}") from None

    def known_attributes(self) -> KnownAttributes:
        return {name: bool(attribute.numbers.used) for name, attribute in self.attributes.items()}

    def declare(self, attributes: Iterable[tuple[str, bool]]) -> None:
        for name, numeric in attributes:
            self.attributes.setdefault(name, Attribute()).declare(numeric, self.rows)

    def passing(self, conditions: Filter, rows: Rows) -> NDArray[np.bool_]:
        passing = np.ones(len(rows), np.bool_)
        for condition in conditions:
            apply_condition(condition, self.attribute(condition.attribute), rows, passing)
        return passing

    def numbers(self, name: str, rows: Rows) -> NDArray[np.float64]:
        """NaN where an item has no number for that attribute."""
        attribute = self.attributes.get(name)
        if attribute is None or not attribute.numbers.used:
            return np.full(len(rows), np.nan)
        return attribute.numbers.array.take(rows)

    def append(self, batch: ItemBatch) -> None:
        start = self.rows
        self.vectors.append(batch.vectors)
        self.groups.append(batch.groups)
        self.alive.append(np.ones(len(batch.ids), np.bool_))
        self.index.append(keys_of(batch.ids))
        self.ids.write(start, [item_id.encode() for item_id in batch.ids])
        self._documents.write(
            start, list(map(msgspec.json.encode, zip(batch.labels, batch.attributes, strict=True)))
        )
        values: dict[str, list[Any]] = defaultdict(lambda: [None] * len(batch.ids))
        for at, attributes in enumerate(batch.attributes):
            for name, value in attributes.items():
                values[attribute_name(name)][at] = value
        for name in self.attributes | values:
            self.attributes.setdefault(name, Attribute()).write(start, values[name], self.rows)

    def edit(self, row: int, label: str | None, attributes: Attributes) -> None:
        """Change an item in place. A new vector or tone group needs a new row instead, as the index holds those."""
        before, after = (
            {attribute_name(name): value for name, value in described.items()}
            for described in (self.item(row).attributes, attributes)
        )
        self._documents.write(row, [msgspec.json.encode((label, attributes))])
        for name in before | after:
            if repr(before.get(name)) != repr(after.get(name)):  # by repr, because True == 1
                attribute = self.attributes.setdefault(name, Attribute())
                attribute.write(row, [after.get(name)], self.rows)
                attribute.edits += 1
