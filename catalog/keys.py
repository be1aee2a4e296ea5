"""Keys: 63-bit hashes that stand for ids and attribute values, the same in every snapshot and process."""

from collections.abc import Iterable

import numpy as np
from numba import njit
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from evenrank.catalog.columns import Column

Keys = NDArray[np.int64]
Rows = NDArray[np.int64]
Slots = NDArray[np.int32]  # a hash table with linear probing: each slot holds a row of the keys, or ABSENT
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

    @property
    def count(self) -> int:
        return self.keys.used

    def append(self, keys: Keys) -> None:
        start = self.keys.used
        self.keys.append(keys)
        if self.keys.used > 0.6 * len(self._slots):
            self._rehash()
        else:
            _insert(self._slots, self.keys.values, start)

    def place(self, keys: Keys) -> Rows:
        """The rows of these keys. New keys get the next rows, in the order in which they first appear."""
        self.keys.reserve(self.keys.used + len(keys))
        if self.keys.used + len(keys) > 0.6 * len(self._slots):
            self._rehash(len(keys))
        rows, self.keys.used = _place(self._slots, self.keys.array, self.keys.used, keys)
        return rows

    def row(self, key: int) -> int:
        return int(self._slots[_slot(self._slots, self.keys.array, key)])

    def rows(self, keys: Keys) -> Rows:
        return _find(self._slots, self.keys.array, keys)


def first_appearances(rows: Rows, known: int) -> Rows:
    """Where each new key first appears, given the result of `place` on an index that had `known` rows."""
    highest_so_far = np.maximum.accumulate(rows)  # it rises at each new key
    return np.searchsorted(highest_so_far, np.arange(known, rows.max(initial=-1) + 1))


@njit(cache=True, inline="always")
def _slot(slots: Slots, keys: Keys, key: int) -> np.uint64:
    """The slot that points to the key, or else the free slot where it belongs."""
    last = np.uint64(len(slots) - 1)
    slot = np.uint64(key) & last
    # Go on while the slot is neither free nor this key's. As one comparison, that is a branch that the
    # processor predicts whether or not the key is present, which makes filters much quicker.
    while len(keys) and min(np.uint64(slots[slot] - ABSENT), np.uint64(keys[slots[slot]] ^ key)):
        slot = (slot + np.uint64(1)) & last
    return slot


@njit(cache=True, nogil=True)
def _insert(slots: Slots, keys: Keys, start: int) -> None:
    for row in range(start, len(keys)):
        slots[_slot(slots, keys, keys[row])] = row


@njit(cache=True)
def _find(slots: Slots, keys: Keys, wanted: Keys) -> Rows:
    rows = np.empty(len(wanted), np.int64)
    for at in range(len(wanted)):  # a separate loop lets the processor wait for many cache misses at once
        rows[at] = slots[wanted[at] & (len(slots) - 1)]
    for at in range(len(wanted)):
        if rows[at] != ABSENT and keys[rows[at]] != wanted[at]:
            rows[at] = slots[_slot(slots, keys, wanted[at])]
    return rows


@njit(cache=True, nogil=True)
def _place(slots: Slots, keys: Keys, used: int, wanted: Keys) -> tuple[Rows, int]:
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
def key_set(keys: Keys) -> tuple[Slots, Keys]:
    """The same hash table for compiled code, to use with `among`. It is sparse, so that keys seldom collide."""
    size = 256
    while size < 8 * len(keys):
        size *= 2
    slots = np.full(size, ABSENT, np.int32)
    _insert(slots, keys, 0)
    return slots, keys


@njit(cache=True, inline="always")
def among(key: int, members: tuple[Slots, Keys]) -> bool:
    slots, keys = members
    return bool(slots[_slot(slots, keys, key)] != ABSENT)
