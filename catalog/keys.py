"""Keys: 63-bit hashes that stand for ids and attribute values, the same in every snapshot and process."""

from collections.abc import Iterable

import numpy as np
from numba import njit
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from evenrank.catalog.columns import Column

Keys = NDArray[np.int64]
Rows = NDArray[np.int64]
ABSENT = -1
NO_KEYS: Keys = np.empty(0, np.int64)


def key_of(text: str) -> int:
    return xxh3_64_intdigest(text.encode()) >> 1


def keys_of(texts: Iterable[str]) -> Keys:
    return np.fromiter(map(key_of, texts), np.int64)


class KeyIndex:
    """Finds the last row that holds a key. A dict would cost each worker 100 bytes an item; this costs 8."""

    def __init__(self, keys: Column | None = None) -> None:
        self.keys = keys or Column.empty(np.int64)
        self._rehash()

    def _rehash(self, coming: int = 0) -> None:
        slots = np.full(2 << (self.keys.used + coming).bit_length(), ABSENT, np.int32)
        _insert(slots, self.keys.values, 0)
        self._slots = slots

    def append(self, keys: Keys) -> None:
        start = self.keys.used
        self.keys.append(keys)
        if self.keys.used > 0.6 * len(self._slots):
            self._rehash()
        else:
            _insert(self._slots, self.keys.values, start)

    def place(self, keys: Keys) -> Rows:
        """Their rows; a key that has none gets a new one."""
        self.keys.reserve(self.keys.used + len(keys))
        if self.keys.used + len(keys) > 0.6 * len(self._slots):
            self._rehash(len(keys))
        rows, self.keys.used = _place(self._slots, self.keys.array, self.keys.used, keys)
        return rows

    def row(self, key: int) -> int:
        return int(self._slots[_slot(self._slots, self.keys.array, key)])

    def rows(self, keys: Keys) -> Rows:
        return _find(self._slots, self.keys.array, keys)


@njit(cache=True)
def _slot(slots: NDArray[np.int32], keys: Keys, key: int) -> int:
    slot = key & (len(slots) - 1)
    while slots[slot] != ABSENT and keys[slots[slot]] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@njit(cache=True, nogil=True)
def _insert(slots: NDArray[np.int32], keys: Keys, start: int) -> None:
    for row in range(start, len(keys)):
        slots[_slot(slots, keys, keys[row])] = row


@njit(cache=True)
def _find(slots: NDArray[np.int32], keys: Keys, wanted: Keys) -> Rows:
    rows = np.empty(len(wanted), np.int64)
    for at in range(len(wanted)):  # a loop of its own, so that its cache misses overlap
        rows[at] = slots[wanted[at] & (len(slots) - 1)]
    for at in range(len(wanted)):
        if rows[at] != ABSENT and keys[rows[at]] != wanted[at]:
            rows[at] = slots[_slot(slots, keys, wanted[at])]
    return rows


@njit(cache=True)
def _place(slots: NDArray[np.int32], keys: Keys, used: int, wanted: Keys) -> tuple[Rows, int]:
    rows = _find(slots, keys, wanted)
    for at, key in enumerate(wanted):
        if rows[at] == ABSENT:
            slot = _slot(slots, keys, key)
            if slots[slot] == ABSENT:
                slots[slot], keys[used] = used, key
                used += 1
            rows[at] = slots[slot]
    return rows, used


@njit(cache=True)
def key_set(keys: Keys) -> Keys:
    """For `among`. It is sparse, so that a lookup has no branch for the processor to guess wrong."""
    size = 256
    while size < 8 * len(keys):
        size *= 2
    table = np.full(size, ABSENT)
    for key in keys:
        table[_place_in(table, key)] = key
    return table


@njit(cache=True, inline="always")
def _place_in(table: Keys, key: int) -> np.uint64:
    place = np.uint64(key & (len(table) - 1))
    while min(table[place] ^ key, table[place] - ABSENT) > 0:  # it holds neither this key nor none
        place = (place + np.uint64(1)) & np.uint64(len(table) - 1)
    return place


@njit(cache=True, inline="always")
def among(key: int, table: Keys) -> bool:
    return bool(table[_place_in(table, key)] == key)
