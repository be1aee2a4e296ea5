"""Exact cosines for a shortlist, and its order by them."""

import heapq

import numpy as np
from numba import njit

from evenrank.catalog.keys import Rows
from evenrank.ranking.arrays import Floats, Vectors


@njit(cache=True, fastmath=True)
def measure(vectors: Vectors, rows: Rows, query: Vectors, entries: Rows, out: Floats) -> None:
    for entry in entries:
        total = np.float32(0)
        for dimension in range(len(query)):
            total += vectors[rows[entry], dimension] * query[dimension]
        out[entry] = total


@njit(cache=True)
def nearest_first(cosines: Floats, rows: Rows) -> Rows:
    order = np.argsort(-cosines, kind="mergesort")
    for start in range(1, len(order)):  # ties keep input order
        at, entry = start, order[start]
        while at and cosines[order[at - 1]] == cosines[entry] and rows[order[at - 1]] > rows[entry]:
            order[at] = order[at - 1]
            at -= 1
        order[at] = entry
    return order


@njit(cache=True)
def nearest_among(vectors: Vectors, query: Vectors, rows: Rows, bounds: Rows, depth: int) -> Rows:
    """Exact search in each group, which runs from one bound to the next: its nearest rows, nearest first."""
    cosines = np.empty(bounds[-1])
    measure(vectors, rows, query, np.arange(bounds[-1]), cosines)  # apart, so that its cache misses overlap
    found, end = np.empty(min(bounds[-1], depth * len(bounds)), np.int64), 0
    for group in range(len(bounds) - 1):
        full = min(bounds[group] + depth, bounds[group + 1])
        best = [(cosines[entry], -rows[entry]) for entry in range(bounds[group], full)]
        heapq.heapify(best)
        for entry in range(full, bounds[group + 1]):
            if cosines[entry] >= best[0][0]:
                heapq.heappushpop(best, (cosines[entry], -rows[entry]))
        end += len(best)
        for place in range(len(best)):
            found[end - 1 - place] = -heapq.heappop(best)[1]
    return found[:end]
