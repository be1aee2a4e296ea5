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

from retrieval.keys import ABSENT, Rows

Vectors = NDArray[np.float32]
Effort = float | NDArray[np.bool_]  # a multiple of the budgets; or which groups to search at all
SCANNED_WHOLE = 2_000
TUNED_DEPTH = 32  # budgets hold for searches up to this deep, and grow in proportion past it


class Selection(NamedTuple):
    """Some of the indexed rows, in the order of their lists."""

    rows: Rows
    starts: Rows  # where each list begins in `rows`
    sizes: Rows  # groups × cells
    totals: Rows  # of each group
    by_group: Rows | None  # all the rows, if they are few enough to scan whole


@dataclass
class ToneIndex:
    inverted_file: Any
    centroids: Vectors
    lists: NDArray[np.int32]  # each row's list: group × cells + cell
    sizes: Rows  # groups × cells
    budgets: Rows

    def search(self, queries: Vectors, depth: int, effort: Effort = 1.0) -> Rows:
        """Each query's nearest rows in each group: queries × groups × depth, padded with ABSENT."""
        probes = self._probes(queries, self.sizes, depth, effort)
        repeated = np.repeat(queries, len(self.sizes), axis=0)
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
        return found.reshape(len(queries), len(self.sizes), depth)

    def select(self, rows: Rows) -> Selection:
        ordered, starts = _by_list(rows, self.lists, self.sizes.size)
        sizes = np.diff(starts).reshape(self.sizes.shape)
        every_list = np.arange(sizes.size).reshape(sizes.shape)
        by_group = _members(every_list, ordered, starts) if len(rows) <= SCANNED_WHOLE else None
        return Selection(ordered, starts, sizes, sizes.sum(axis=1), by_group)

    def search_within(
        self, selection: Selection, vectors: Vectors, query: Vectors, depth: int, effort: Effort = 1.0
    ) -> Rows:
        """Like `search`. Budgets count selected items only, so they are found however far away they lie."""
        if selection.by_group is not None:
            return nearest_among(vectors, query, selection.by_group, depth)
        probes = self._probes(query[None], selection.sizes, depth, effort)
        return nearest_among(vectors, query, _members(probes, selection.rows, selection.starts), depth)

    def _probes(self, queries: Vectors, sizes: Rows, depth: int, effort: Effort) -> Rows:
        budgets = np.maximum(self.budgets * max(1.0, depth / TUNED_DEPTH), 2 * depth) * effort
        return _nearest_lists(queries @ self.centroids.T, sizes, budgets)


def nearest_among(vectors: Vectors, query: Vectors, subsets: Rows, depth: int) -> Rows:
    """Exact search in each row of `subsets`, which ends at its first ABSENT."""
    queries = np.repeat(query[None], len(subsets), axis=0)
    found = np.empty((len(subsets), depth), np.int64)
    scores = np.empty(found.shape, np.float32)
    pointer = faiss.swig_ptr
    faiss.knn_inner_products_by_idx(
        pointer(queries), pointer(vectors), pointer(subsets), len(query), len(subsets), len(vectors),
        subsets.shape[1], depth, pointer(scores), pointer(found),
        subsets.shape[1],  # the stride; its default is the number of vectors, whatever FAISS's docs say
    )  # fmt: skip
    return found


@njit(cache=True, nogil=True)
def _nearest_lists(scores: Vectors, sizes: Rows, budgets: NDArray[np.float64]) -> Rows:
    """For each query and group, the nearest lists that together hold the group's budget."""
    groups, cells = sizes.shape
    probes = np.empty((len(scores) * groups, cells), np.int64)
    counts = np.zeros(len(probes), np.int64)
    wanted = np.array([min(budgets[group], sizes[group].sum()) for group in range(groups)])
    # Few cells are needed, so they are drawn one by one from blocks whose best is known, not sorted.
    block = int(np.sqrt(cells))
    best = np.empty((cells + block - 1) // block, np.int64)
    for query, remaining in enumerate(scores):
        for at in range(len(best)):
            best[at] = _best_of(remaining, at * block, block)
        left = wanted.copy()
        for _ in range(cells):
            cell = best[0]
            for rival in best:
                cell = rival if remaining[rival] > remaining[cell] else cell
            remaining[cell] = -np.inf
            best[cell // block] = _best_of(remaining, cell - cell % block, block)
            unmet = False
            for group in range(groups):
                if left[group] > 0 and sizes[group, cell]:
                    left[group] -= sizes[group, cell]
                    probes[query * groups + group, counts[query * groups + group]] = group * cells + cell
                    counts[query * groups + group] += 1
                unmet |= left[group] > 0
            if not unmet:
                break
    padded = np.full((len(probes), max(1, counts.max())), ABSENT)
    for at, count in enumerate(counts):
        padded[at, :count] = probes[at, :count]
    return padded


@njit(cache=True, inline="always")
def _best_of(scores: Vectors, start: int, length: int) -> int:
    best, highest = start, scores[start]
    for cell in range(start + 1, min(start + length, len(scores))):
        if scores[cell] > highest:
            best, highest = cell, scores[cell]
    return best


@njit(cache=True)
def _by_list(rows: Rows, lists: NDArray[np.int32], count: int) -> tuple[Rows, Rows]:
    starts = np.zeros(count + 1, np.int64)
    for row in rows:
        starts[lists[row] + 1] += 1
    starts = np.cumsum(starts)
    ordered, ends = np.empty_like(rows), starts.copy()
    for row in rows:
        ordered[ends[lists[row]]] = row
        ends[lists[row]] += 1
    return ordered, starts


@njit(cache=True)
def _members(probes: Rows, rows: Rows, starts: Rows) -> Rows:
    totals = np.zeros(len(probes), np.int64)
    for group in range(len(probes)):
        for probe in probes[group]:
            totals[group] += starts[probe + 1] - starts[probe] if probe != ABSENT else 0
    members = np.full((len(probes), max(1, totals.max())), ABSENT)
    for group in range(len(probes)):
        end = 0
        for probe in probes[group]:
            for at in range(starts[probe], starts[probe + 1] if probe != ABSENT else 0):
                members[group, end] = rows[at]
                end += 1
    return members
