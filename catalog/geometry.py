"""Summary statistics of a catalog's vectors, and the relevance scale that comes from them."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evenrank.catalog.items import ItemBatch

TYPICAL_NEIGHBOURS = 20


@dataclass
class Geometry:
    counts: NDArray[np.int64]  # of each group
    sums: NDArray[np.float64]  # of each group's vectors

    @classmethod
    def empty(cls, groups: int, dimensions: int) -> Geometry:
        return cls(np.zeros(groups, np.int64), np.zeros((groups, dimensions)))

    def add(self, batch: ItemBatch) -> None:
        for group in np.unique(batch.groups):
            members = batch.vectors[batch.groups == group]
            self.counts[group] += len(members)
            self.sums[group] += members.sum(axis=0, dtype=np.float64)

    def random_cosine(self) -> float:
        """μ, the expected cosine of two random items."""
        return float(np.square(self.sums.sum(axis=0) / self.counts.sum()).sum())

    def tone_directions(self) -> NDArray[np.float32]:
        """An orthonormal basis of the differences between the tones' mean vectors."""
        present = np.flatnonzero(self.counts[:-1])
        means = self.sums[present] / self.counts[present, None]
        _, strengths, directions = np.linalg.svd(means[1:] - means[:1], full_matrices=False)
        return np.ascontiguousarray(directions[strengths > 1e-6], np.float32)


@njit(cache=True)
def relevance(cosines: NDArray[np.float64], typical: float, random_cosine: float) -> NDArray[np.float64]:
    """0 for a random item and 1 for a typical good match, whose cosine is `typical`.

    In a tiny or uniform catalog the two coincide. The unit is then the distance to a perfect match.
    """
    unit = typical - random_cosine
    return 1 + (cosines - typical) / (unit if unit > 1e-3 else max(1 - typical, 1e-3))
