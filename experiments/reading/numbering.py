"""Small consecutive numbers for ids, found several times faster than by a lookup of their text."""

import numpy as np
import polars as pl
from numba import njit
from numpy.typing import NDArray

FREE = np.uint64(0)


def fingerprints(ids: pl.Series) -> NDArray[np.uint64]:
    """64-bit hashes, never `FREE`. Two of a million ids share one in fewer than one run in a million."""
    return np.asarray(np.maximum(ids.hash().to_numpy(), np.uint64(1)))


class Numbering:
    """Numbers fingerprints from 0, in the order that they are first seen."""

    def __init__(self) -> None:
        self.count = 0
        self._slots = np.zeros((1024, 2), np.uint64)  # open addressing: a fingerprint and its number

    def number(self, keys: NDArray[np.uint64]) -> NDArray[np.uint32]:
        numbers = np.empty(len(keys), np.uint32)
        done = 0
        while True:
            done, self.count = _assign(self._slots, self.count, keys, numbers, done)
            if done == len(keys):
                return numbers
            known = self.keys()
            self._slots = np.zeros((2 * len(self._slots), 2), np.uint64)
            _assign(self._slots, 0, known, np.empty(len(known), np.uint32), 0)

    def keys(self) -> NDArray[np.uint64]:
        """The fingerprints, by number."""
        used = self._slots[self._slots[:, 0] != FREE]
        keys = np.empty(self.count, np.uint64)
        keys[used[:, 1]] = used[:, 0]
        return keys


@njit(cache=True, nogil=True)
def _assign(
    slots: NDArray[np.uint64], count: int, keys: NDArray[np.uint64], numbers: NDArray[np.uint32], start: int
) -> tuple[int, int]:
    """Number keys from `start` until the table is half full. Returns where it stopped, and the new count."""
    last = np.uint64(len(slots) - 1)
    for row in range(start, len(keys)):
        slot = keys[row] & last
        while slots[slot, 0] != keys[row]:
            if slots[slot, 0] == FREE:
                if 2 * count >= len(slots):
                    return row, count
                slots[slot, 0], slots[slot, 1] = keys[row], count
                count += 1
            else:
                slot = (slot + np.uint64(1)) & last
        numbers[row] = slots[slot, 1]
    return len(keys), count
