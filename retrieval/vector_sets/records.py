"""An item as Redis holds it, and a table of just the items that one request fetched."""

import struct
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenrank.catalog.attributes import Attribute, KnownAttributes, attribute_name
from evenrank.catalog.columns import Column, Ragged
from evenrank.catalog.items import Attributes
from evenrank.catalog.keys import Rows
from evenrank.catalog.table import Item, ItemTable
from evenrank.catalog.tones import Tones

Kinds = dict[str, int]  # for each attribute, which of these it holds
NUMBERS, LISTS, GAPS = 1, 2, 4  # a gap is an item with no value
# A record is this header, then the vector, the id and the document. Records sort as bytes into input order.
_HEAD = struct.Struct(">qqHB")  # place in the input, key, length of the id, group


def known_in(kinds: Kinds) -> KnownAttributes:
    return {name: bool(kind & NUMBERS) for name, kind in kinds.items()}


def declare_kinds(kinds: Kinds, attributes: Iterable[tuple[str, bool]]) -> None:
    for name, numeric in attributes:
        kinds[name] = kinds.get(name, GAPS) | (NUMBERS if numeric else 0)


def element_of(key: int) -> bytes:
    """An item's name in a vector set, and its field in its partition's hash."""
    return b"%016x" % key


def pack(item: Item, key: int, place: int) -> bytes:
    name, document = item.id.encode(), msgspec.json.encode((item.label, item.attributes))
    return _HEAD.pack(place, key, len(name), item.group) + item.vector.tobytes() + name + document


def place_of(record: bytes) -> int:
    return int.from_bytes(record[:8])


def vector_of(record: bytes, dimensions: int) -> NDArray[np.float32]:
    return np.frombuffer(record, "<f4", dimensions, _HEAD.size).copy()


@lru_cache
def _fixed_part(dimensions: int) -> np.dtype[np.void]:
    return np.dtype(
        [("place", ">i8"), ("key", ">i8"), ("id", ">u2"), ("group", "i1"), ("vector", "<f4", (dimensions,))]
    )


class _Attributes(Mapping[str, Attribute]):
    """Each is encoded when it is first read; most requests read none."""

    def __init__(self, kinds: Kinds, documents: Ragged) -> None:
        self._kinds, self._documents = kinds, documents
        self._encoded: dict[str, Attribute] = {}

    @cached_property
    def _described(self) -> list[Attributes]:
        pool = self._documents.pool.array.data
        return [
            msgspec.json.decode(pool[start:end])[1] for start, end in self._documents.spans.array.tolist()
        ]

    def __getitem__(self, name: str) -> Attribute:
        if name not in self._encoded:
            if name not in self._kinds:
                raise KeyError(name)
            attribute = Attribute()
            values: list[Any] = [None] * len(self._described)
            for spelling in set().union(*self._described):
                if attribute_name(spelling) == name:
                    values = [
                        item.get(spelling, value) for item, value in zip(self._described, values, strict=True)
                    ]
            attribute.write(0, values, len(values))
            self._encoded[name] = attribute
        return self._encoded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._kinds)

    def __len__(self) -> int:
        return len(self._kinds)


class FetchedItems(ItemTable):
    """Read only. Rows are in input order, as in a snapshot, so ties are broken the same way."""

    def __init__(self, tones: Tones, dimensions: int, kinds: Kinds, records: Iterable[bytes]) -> None:
        self.records = records = sorted(records)
        layout = _fixed_part(dimensions)
        fixed = layout.itemsize
        heads = np.frombuffer(b"".join([record[:fixed] for record in records]), layout)
        tails = [record[fixed:] for record in records]
        texts = np.frombuffer(bytearray().join(tails), np.uint8)
        lengths = np.fromiter(map(len, tails), np.int64, len(tails))
        ids, documents = np.empty((2, len(tails), 2), np.int64)
        documents[:, 1] = lengths.cumsum()
        ids[:, 0] = documents[:, 1] - lengths
        ids[:, 1] = documents[:, 0] = ids[:, 0] + heads["id"]
        arrays = {
            "vectors": heads["vector"].copy(),
            "groups": heads["group"].copy(),
            "alive": np.ones(len(records), np.bool_),
            "keys": heads["key"].astype(np.int64),
            "id-spans": ids,
            "ids": texts,
            "document-spans": documents,
            "documents": texts,
        }
        super().__init__(tones, {name: Column.of(array) for name, array in arrays.items()}, [])
        self.attributes = _Attributes(kinds, self._documents)  # type: ignore[assignment]

    def rows_of(self, elements: list[bytes]) -> Rows:
        keys = np.frombuffer(bytes.fromhex(b"".join(elements).decode()), ">i8")
        return self.index.rows(keys.astype(np.int64))
