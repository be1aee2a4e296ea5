"""Sums over the cells of a regression: the rows that share an arm and every control."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numba import njit
from numpy.typing import NDArray

MAX_RADIX = 1 << 20  # cell numbers stay below this where they can, so that counting needs no sort


class _Rows(NamedTuple):
    user: NDArray[np.uint32]
    group: NDArray[np.int8]
    profile: NDArray[np.uint32]
    total: NDArray[Any]
    size: NDArray[np.uint32]


class CellSums:
    """`total`, `size`, `treated` and `example_row` have a value for each cell that has observations."""

    def __init__(
        self,
        user: NDArray[np.uint32],
        group: NDArray[np.int8],
        total: NDArray[Any],
        size: NDArray[Any] | None,
        controls: Sequence[pl.Series],
    ) -> None:
        profile, profiles = _profiles(controls, len(user))
        size = np.ones(len(user), np.uint32) if size is None else size.astype(np.uint32, copy=False)
        total = total if total.dtype == np.float64 else total.astype(np.uint32, copy=False)
        self._rows = _Rows._make(_read_only(column) for column in (user, group, profile, total, size))
        self._user_count = int(user.max(initial=0)) + 1
        totals, sizes, examples, arms_of_user = _sum_cells(self._rows, 2 * profiles, self._user_count)
        self._used = sizes > 0
        self.total, self.size, self.example_row = totals[self._used], sizes[self._used], examples[self._used]
        self.treated = np.flatnonzero(self._used) % 2 == 1
        self.users = int(np.count_nonzero(arms_of_user))
        self.users_by_arm = [int(np.count_nonzero(arms_of_user & bit)) for bit in (1, 2)]

    def squared_influence(self, per_total: NDArray[Any], per_size: NDArray[Any]) -> float:
        """Sum `per_total * total - per_size * size` over each user's rows, then sum the squares."""
        weights = np.zeros((len(self._used), 2))
        weights[self._used] = np.column_stack([per_total, per_size])
        influence = _sum_users(self._rows, weights, self._user_count)
        return float(influence @ influence)


def _read_only(values: NDArray[Any]) -> NDArray[Any]:
    """Numba compiles again for each mix of writable and read-only arrays."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


def _profiles(controls: Sequence[pl.Series], rows: int) -> tuple[NDArray[np.uint32], int]:
    """A number for each row's combination of controls, and a bound on those numbers."""
    profile, count = np.zeros(rows, np.uint32), 1
    for control in controls if rows else ():
        codes = control.to_physical().to_numpy()
        if codes.dtype.kind == "f" or (levels := int(codes.max()) - int(codes.min()) + 1) * count > MAX_RADIX:
            ranks = pl.DataFrame({"profile": profile, "control": control}).to_struct().rank("dense")
            profile = ranks.to_numpy() - np.uint32(1)
            count = int(profile.max()) + 1
        else:
            profile = profile * np.uint32(levels) + codes.astype(np.uint32) - codes.min().astype(np.uint32)
            count *= levels
    return profile, count


@njit(cache=True, nogil=True)
def _sum_cells(
    rows: _Rows,
    cells: int,
    users: int,
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.int64], NDArray[np.uint8]]:
    user, group, profile, total, size = rows
    totals, sizes, examples = np.zeros(cells), np.zeros(cells), np.zeros(cells, np.int64)
    arms_of_user = np.zeros(users, np.uint8)
    for row in range(len(user)):
        if group[row] >= 0 and size[row]:
            cell = 2 * profile[row] + group[row]
            totals[cell] += total[row]
            sizes[cell] += size[row]
            examples[cell] = row
            arms_of_user[user[row]] |= 1 + group[row]
    return totals, sizes, examples, arms_of_user


@njit(cache=True, nogil=True)
def _sum_users(
    rows: _Rows,
    weights: NDArray[np.float64],
    users: int,
) -> NDArray[np.float64]:
    user, group, profile, total, size = rows
    influence = np.zeros(users)
    for row in range(len(user)):
        if group[row] >= 0 and size[row]:
            cell = 2 * profile[row] + group[row]
            influence[user[row]] += weights[cell, 0] * total[row] - weights[cell, 1] * size[row]
    return influence
