"""Tabulates every item's nearest neighbours in each group.

It looks in the lists that a search would. Items of one cell look in much the same ones, so a list meets them all
in one matrix product, which takes a fraction of the time that a search for each would.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import njit
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from evenrank.catalog.keys import ABSENT, Rows
from evenrank.ranking.arrays import Vectors
from evenrank.retrieval.index import ToneIndex, by_list
from evenrank.retrieval.indexing import progress
from evenrank.retrieval.search import POOL, SPARE

EXACT_TABLE = 20_000  # a catalog up to this size gets its table by scanning everything
SMALL_TABLE = 250_000  # up to this size the table is deeper, which spares filters and later pages a search
OVERALL_DEPTH = (
    POOL + 2 * SPARE
)  # the item itself is among its neighbours, and a few may be hidden or deleted
MOST_ITEMS, MOST_PAIRS = 512, 2_000_000  # the items, and the pairs of items, in one step
_ROW_BITS, _LAST = 32, 2**63 - 1


def neighbour_table(index: ToneIndex, vectors: Vectors) -> NDArray[np.int32]:
    """For each item, its nearest rows of every group, side by side: the best of each group, and the best of all."""
    import scipy.linalg  # noqa: F401  # numba multiplies with its BLAS, which must be loaded to be limited

    depth = 40 if len(vectors) <= SMALL_TABLE else 28
    effort = len(vectors) if len(vectors) <= EXACT_TABLE else 1
    everything = index.subset(np.arange(len(vectors)))
    widths = np.minimum(everything.totals, OVERALL_DEPTH + 1)
    always = np.concatenate([np.arange(width) < depth for width in widths])
    width = min(len(always), always.sum() + OVERALL_DEPTH + 1 - depth)
    table = np.empty((len(vectors), width), np.int32)
    by_cell = np.argsort(index.lists % len(index.centroids), kind="stable")

    def fill(chunk: slice) -> None:
        queries, parts = vectors[by_cell[chunk]], []
        probes = index.probes(queries, index.sizes, depth, effort)
        probes = probes.reshape(len(queries), len(widths), -1)
        for group in np.flatnonzero(widths):
            pairs = _pairs(queries, probes[:, group].copy(), vectors, everything.rows, everything.starts)
            pairs.partition(widths[group] - 1)
            parts.append(np.sort(pairs[:, : widths[group]]))
        nearest = np.hstack(parts)
        # An item is ranked by the one before it, so each group ends with one that shows it has no nearer ones left.
        ranks = np.where(always, -_LAST, np.roll(nearest, 1, axis=1))
        kept = np.sort(np.argpartition(ranks, width - 1)[:, :width])
        table[by_cell[chunk]] = np.take_along_axis(nearest, kept, axis=1) % 2**_ROW_BITS

    scanned = np.minimum(index.budgets * effort, everything.totals).max() + index.sizes.max()
    step = int(np.clip(MOST_PAIRS // scanned, 1, MOST_ITEMS))
    chunks = [slice(start, start + step) for start in range(0, len(vectors), step)]
    pool = ThreadPoolExecutor(os.cpu_count())
    with threadpool_limits(1, "blas"):
        try:
            for _ in zip(progress(chunks, "Finding neighbours"), pool.map(fill, chunks), strict=True):
                pass
        finally:
            pool.shutdown(cancel_futures=True)
    return table


@njit(cache=True, nogil=True)
def _pairs(queries: Vectors, probes: Rows, vectors: Vectors, rows: Rows, starts: Rows) -> Rows:
    """For each query, a number for each item in its lists: the distance, and in the low bits the item's row."""
    flat, ends = probes.ravel(), np.zeros(len(queries), np.int64)
    entries, firsts = by_list(np.flatnonzero(flat != ABSENT), flat, len(starts) - 1)
    askers = entries // probes.shape[1]
    for at, entry in enumerate(entries):
        ends[askers[at]] += starts[flat[entry] + 1] - starts[flat[entry]]
    pairs = np.empty((len(queries), ends.max()), np.int64)
    for query, end in enumerate(ends):
        pairs[query, end:] = _LAST
    for one in np.flatnonzero(firsts[1:] > firsts[:-1]):
        asking, members = askers[firsts[one] : firsts[one + 1]], rows[starts[one] : starts[one + 1]]
        products = _gathered(queries, asking) @ _gathered(vectors, members).T
        for at, query in enumerate(asking):
            ends[query] -= len(members)
            cosines, out = products[at], pairs[query, ends[query] :]
            for member in range(len(members)):
                distance = np.int32((np.float32(1) - cosines[member]) * np.float32(2**29))
                out[member] = np.int64(distance) << _ROW_BITS | members[member]
    return pairs


@njit(cache=True)
def _gathered(vectors: Vectors, rows: Rows) -> Vectors:
    """Several times faster than numba's own indexing by an array."""
    part = np.empty((len(rows), vectors.shape[1]), np.float32)
    for at in range(len(rows)):
        source, target = vectors[rows[at]], part[at]
        for dimension in range(len(source)):
            target[dimension] = source[dimension]
    return part
