"""Nearest neighbours in each tone group, from one FAISS inverted file.

All groups share the k-means cells, but each (group, cell) is a list of its own and each group has its
own budget of items to scan. A rare tone is therefore searched as far afield as it needs.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import faiss
import numpy as np
from numba import njit
from numpy.typing import NDArray

from evenrank.catalog.keys import ABSENT, Rows
from evenrank.ranking.arrays import Vectors
from evenrank.retrieval.cosines import nearest_among

Effort = float | NDArray[np.bool_]  # a multiple of the budgets; or which groups to search at all
SCANNED_WHOLE = 2_000
TUNED_DEPTH = 32  # budgets hold for searches up to this deep, and grow in proportion past it


class Subset(NamedTuple):
    """Some of the indexed rows, in the order of their lists."""

    rows: Rows
    starts: Rows  # where each list begins in `rows`
    sizes: Rows  # groups × cells
    totals: Rows  # of each group

    def footprint(self) -> int:
        """In bytes, with the arrays' headers."""
        return sum(part.nbytes + 200 for part in self)


@dataclass
class ToneIndex:
    inverted_file: Any
    centroids: Vectors
    lists: NDArray[np.int32]  # each row's list: group × cells + cell
    sizes: Rows  # groups × cells
    budgets: Rows

    def search(self, query: Vectors, depth: int, effort: Effort = 1.0) -> Rows:
        """The nearest rows, group by group."""
        probes = self.probes(query[None], self.sizes, depth, effort)
        repeated = np.repeat(query[None], len(probes), axis=0)
        found = np.empty((len(probes), depth), np.int64)
        scores, unused = np.empty(found.shape, np.float32), np.zeros(probes.shape, np.float32)
        parameters = faiss.SearchParametersIVF()
        parameters.nprobe = probes.shape[1]
        pointer = faiss.swig_ptr
        # FAISS's Python wrapper of this call takes no parameters.
        self.inverted_file.search_preassigned_c(
            len(probes), pointer(repeated), depth, pointer(probes), pointer(unused),
            pointer(scores), pointer(found), False, parameters,
        )  # fmt: skip
        return np.asarray(found[found != ABSENT])

    def subset(self, rows: Rows) -> Subset:
        ordered, starts = by_list(rows, self.lists, self.sizes.size)
        sizes = np.diff(starts).reshape(self.sizes.shape)
        return Subset(ordered, starts, sizes, sizes.sum(axis=1))

    def search_within(
        self, subset: Subset, vectors: Vectors, query: Vectors, depth: int, effort: Effort = 1.0
    ) -> Rows:
        """Like `search`. Budgets count the subset only, so its items are found however far away they lie."""
        members, bounds = subset.rows, subset.starts[:: len(self.centroids)].copy()
        if len(members) > SCANNED_WHOLE:
            probes = self.probes(query[None], subset.sizes, depth, effort)
            members, bounds = _members(probes, subset.rows, subset.starts)
        return nearest_among(vectors, query, members, bounds, depth)

    def probes(self, queries: Vectors, sizes: Rows, depth: int, effort: Effort) -> Rows:
        budgets = np.maximum(self.budgets * max(1.0, depth / TUNED_DEPTH), 2 * depth) * effort
        return _nearest_lists(queries @ self.centroids.T, sizes, budgets)


@njit(cache=True, nogil=True)
def _nearest_lists(scores: Vectors, sizes: Rows, budgets: NDArray[np.float64]) -> Rows:
    """For each query and group, the nearest lists that together hold the group's budget; padded with ABSENT."""
    groups, cells = sizes.shape
    probes = np.empty((len(scores) * groups, cells), np.int64)
    counts = np.zeros(len(probes), np.int64)
    for query in range(len(scores)):
        order = _roughly_descending(scores[query])
        for group in range(groups):
            lists, count, held = probes[query * groups + group], np.int64(0), 0
            for cell in order.view(np.uint64):
                if held >= budgets[group]:
                    break
                lists[count] = group * cells + np.int64(cell)
                count += sizes[group, cell] > 0
                held += sizes[group, cell]
            counts[query * groups + group] = count
    padded = np.full((len(probes), max(1, int(counts.max()))), ABSENT)
    for at, count in enumerate(counts):
        padded[at, :count] = probes[at, :count]
    return padded


@njit(cache=True, fastmath=True)
def _roughly_descending(cosines: Vectors) -> Rows:
    """A counting sort, with as many steps from the highest to the lowest as there are cosines."""
    highest = lowest = cosines[0]
    for cosine in cosines:
        highest, lowest = max(highest, cosine), min(lowest, cosine)
    scale = np.float32((len(cosines) - 1) / (highest - lowest + 1e-9))
    steps = ((highest - cosines) * scale).astype(np.int32)
    return by_list(np.arange(len(cosines)), steps, len(cosines))[0]


@njit(cache=True)
def by_list(rows: Rows, lists: NDArray[np.int32] | Rows, count: int) -> tuple[Rows, Rows]:
    """The rows in the order of their lists, and where each list begins."""
    starts = np.zeros(count + 1, np.int64)
    for row in rows.view(np.uint64):  # unsigned indices need no check for a count from the end
        starts[np.uint64(lists[row] + 1)] += 1
    starts = np.cumsum(starts)
    ordered, ends = np.empty_like(rows), starts.copy()
    for row in rows.view(np.uint64):
        own = np.uint64(lists[row])
        ordered[np.uint64(ends[own])] = row
        ends[own] += 1
    return ordered, starts


@njit(cache=True)
def _members(probes: Rows, rows: Rows, starts: Rows) -> tuple[Rows, Rows]:
    """The rows in each group's lists, and where each group begins among them."""
    bounds = np.zeros(len(probes) + 1, np.int64)
    members, end = np.empty_like(rows), 0
    for group in range(len(probes)):
        for probe in probes[group]:
            if probe == ABSENT:
                break
            for at in range(starts[probe], starts[probe + 1]):
                members[end] = rows[at]
                end += 1
        bounds[group + 1] = end
    return members, bounds
