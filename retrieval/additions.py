"""Items added since the snapshot was built. They are in no index, so they are searched exactly."""

import numpy as np

from evenrank.catalog.filters import Filter
from evenrank.catalog.keys import NO_KEYS, Rows
from evenrank.catalog.table import ItemTable
from evenrank.ranking.arrays import Vectors
from evenrank.retrieval.cosines import nearest_among

FEW = 64  # up to this many are simply added to every shortlist
HOME_CELLS = 4  # an added item counts as near to so many cells
NEAREST_TO_CELL = 4  # of each group


class Additions:
    def __init__(self, table: ItemTable, centroids: Vectors, indexed: int) -> None:
        self._table, self._centroids, self._first = table, centroids, indexed
        self._homes = np.empty((0, min(HOME_CELLS, len(self._centroids))), np.int64)
        self._near_cell: dict[int, tuple[int, Rows]] = {}
        self.rows = NO_KEYS

    def refresh(self) -> None:
        """Take in the catalog's new rows, and let go of its dead ones."""
        fresh = self._table.vectors.values[self._first + len(self._homes) :]
        width = self._homes.shape[1]
        homes = np.argpartition(-(fresh @ self._centroids.T), width - 1, axis=1)[:, :width]
        self._homes = np.vstack((self._homes, homes))
        self.rows = self._first + np.flatnonzero(self._table.alive.values[self._first :])

    def nearest(self, vector: Vectors, depth: int, conditions: Filter = ()) -> Rows:
        rows = self.rows
        if conditions and len(rows):
            rows = rows[self._table.passing(conditions, rows)]
        if len(rows) <= max(FEW, depth):
            return rows
        groups = self._table.groups.array[rows]
        order = np.argsort(groups, kind="stable")
        bounds = np.searchsorted(groups[order], np.arange(self._table.tones.unlabelled + 2))
        return nearest_among(self._table.vectors.array, vector, rows[order], bounds, depth)

    def near(self, cell: int) -> Rows:
        """The added items that could be neighbours of the items in one k-means cell, kept between requests."""
        if len(self.rows) <= FEW or len(self._centroids) == 1:
            return self.rows
        known, rows = self._near_cell.get(cell, (0, NO_KEYS))
        if self._table.rows - known > FEW // 4:
            at_home = self._first + np.flatnonzero(self._homes == cell) // self._homes.shape[1]
            rows = np.union1d(at_home, self.nearest(self._centroids[cell], NEAREST_TO_CELL))
            known = self._table.rows
            self._near_cell[cell] = known, rows
        if known < self._table.rows:
            return np.concatenate((rows, np.arange(known, self._table.rows)))
        return rows
