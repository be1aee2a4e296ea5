"""Arrays that can grow at the end, whether they live in memory or are mapped from a snapshot.

A snapshot's files are mapped copy-on-write and end in spare rows. Workers therefore share every page
but those that a live change touches, and compiled code sees old and new items as one array.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numba import njit
from numpy.typing import DTypeLike, NDArray


class Column:
    def __init__(self, array: NDArray[Any], used: int) -> None:
        self.array = array  # spare rows included
        self.used = used

    @classmethod
    def empty(cls, dtype: DTypeLike, *width: int, room: int = 0) -> Self:
        return cls(np.zeros((room, *width), dtype), 0)

    @classmethod
    def of(cls, array: NDArray[Any]) -> Self:
        return cls(array, len(array))

    @property
    def values(self) -> NDArray[Any]:
        return self.array[: self.used]

    def reserve(self, rows: int) -> None:
        if rows > len(self.array):
            larger = np.zeros((rows + rows // 2, *self.array.shape[1:]), self.array.dtype)
            larger[: self.used] = self.values
            self.array = larger

    def write(self, start: int, values: NDArray[Any], gap: float = 0) -> None:
        """Set the rows from `start` on; any that are skipped over take the value `gap`."""
        end = start + len(values)
        self.reserve(end)
        if gap != 0:  # spare rows are zero already, and take no memory until they are written
            self.array[self.used : start] = gap
        self.array[start:end] = values
        self.used = max(self.used, end)

    def append(self, values: NDArray[Any]) -> None:
        self.write(self.used, values)


class Ragged:
    """A list of any length for each row. `spans` says where each row's values start and end in `pool`."""

    def __init__(self, spans: Column, pool: Column) -> None:
        self.spans = spans
        self.pool = pool

    @classmethod
    def empty(cls, dtype: DTypeLike) -> Self:
        return cls(Column.empty(np.int64, 2), Column.empty(dtype))

    def write(self, start: int, runs: Sequence[bytes]) -> None:
        kind = self.pool.array.dtype
        lengths = np.fromiter(map(len, runs), np.int64, len(runs)) // kind.itemsize
        ends = self.pool.used + np.cumsum(lengths)
        self.pool.append(np.frombuffer(b"".join(runs), kind))
        self.spans.write(start, np.column_stack((ends - lengths, ends)))

    def at(self, row: int) -> bytes:
        start, end = self.spans.array[row]
        return self.pool.array[start:end].tobytes()

    def texts(self, rows: NDArray[np.int64]) -> list[str]:
        """For rows of UTF-8 with no NUL in them."""
        return _joined(self.spans.array, self.pool.array, rows).tobytes().decode().split("\0")[:-1]


@njit(cache=True)
def _joined(spans: NDArray[np.int64], pool: NDArray[np.uint8], rows: NDArray[np.int64]) -> NDArray[np.uint8]:
    size = 0
    for row in rows:
        size += spans[row, 1] - spans[row, 0] + 1
    joined = np.zeros(size, np.uint8)
    end = 0
    for row in rows:
        for at in range(spans[row, 0], spans[row, 1]):
            joined[end] = pool[at]
            end += 1
        end += 1
    return joined
