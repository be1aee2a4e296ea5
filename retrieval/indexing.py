"""Builds the index, and tunes it on the catalog's own items."""

import faiss
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from evenrank.catalog.keys import Rows
from evenrank.ranking.arrays import Vectors
from evenrank.retrieval.index import TUNED_DEPTH, ToneIndex

EXACT_GROUP = 2_000  # a group up to this size is one list, and always scanned whole
RECALL_DEPTH = 20
GROUP_RECALL, OVERALL_RECALL = 0.975, 0.993
TUNING_QUERIES = 150  # from each group
CHUNK = 50_000


def build_index(vectors: Vectors, groups: NDArray[np.int8], group_count: int) -> ToneIndex:
    group_sizes = np.bincount(groups, minlength=group_count)
    centroids = _centroids(vectors) if group_sizes.max() > EXACT_GROUP else vectors[:1].copy()
    chunks = [slice(start, start + CHUNK) for start in range(0, len(vectors), CHUNK)]
    cells = np.concatenate(
        [
            faiss.knn(vectors[chunk], centroids, 1, faiss.METRIC_INNER_PRODUCT)[1][:, 0]
            for chunk in progress(chunks, "Indexing")
        ]
    )
    cells[group_sizes[groups] <= EXACT_GROUP] = 0
    lists = groups.astype(np.int64) * len(centroids) + cells
    sizes = np.bincount(lists, minlength=group_count * len(centroids)).reshape(group_count, -1)

    quantizer = faiss.IndexFlatIP(vectors.shape[1])
    quantizer.add(np.tile(centroids, (group_count, 1)))
    # Half floats halve the scan. They only shortlist: order comes from the full vectors.
    inverted_file = faiss.IndexIVFScalarQuantizer(
        quantizer, quantizer.d, sizes.size, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT, False
    )
    inverted_file.is_trained = True
    for chunk in chunks:
        part = vectors[chunk]
        inverted_file.add_core(len(part), faiss.swig_ptr(part), None, faiss.swig_ptr(lists[chunk]))
    budgets = _tune(vectors, groups, centroids, cells, sizes)
    return ToneIndex(inverted_file, centroids, lists.astype(np.int32), sizes, budgets)


def progress(steps: list[slice], name: str) -> tqdm[slice]:
    return tqdm(steps, name, delay=1, mininterval=1, bar_format="{l_bar}{bar}| {elapsed}<{remaining}")


def _centroids(vectors: Vectors) -> Vectors:
    cells = int(2 * np.sqrt(len(vectors)))
    sample = np.random.default_rng(0).choice(len(vectors), min(len(vectors), 48 * cells), replace=False)
    means = faiss.Kmeans(vectors.shape[1], cells, niter=8, spherical=True, min_points_per_centroid=1, seed=1)
    means.train(vectors[np.sort(sample)])
    return np.asarray(means.centroids)


def _tune(vectors: Vectors, groups: NDArray[np.int8], centroids: Vectors, cells: Rows, sizes: Rows) -> Rows:
    """How many items of each group a search must scan to reach the recall targets.

    A true neighbour is found once the budget exceeds the items in nearer cells, so the budget is a
    quantile of that count. The focal items of each group have to reach it on their own.
    """
    budgets: Rows = sizes.sum(axis=1)
    if len(centroids) == 1:
        return budgets
    random = np.random.default_rng(0)
    members = {int(group): np.flatnonzero(groups == group) for group in np.flatnonzero(budgets)}
    sample = np.concatenate([random.permutation(rows)[:TUNING_QUERIES] for rows in members.values()])
    queries = vectors[sample]
    truth = {group: _exact(queries, vectors, rows) for group, rows in members.items()}
    cutoffs = np.sort(np.hstack([scores for scores, _ in truth.values()]))[:, -RECALL_DEPTH - 1, None]
    order = np.argsort(-(queries @ centroids.T), axis=1)
    ranks = np.argsort(order, axis=1)
    weights = np.maximum(budgets / TUNING_QUERIES, 1)[groups[sample], None]
    for group, (scores, rows) in truth.items():
        if budgets[group] <= EXACT_GROUP:
            continue
        scanned = np.cumsum(sizes[group][order], axis=1) - sizes[group][order]
        needed = np.take_along_axis(scanned, np.take_along_axis(ranks, cells[rows], axis=1), axis=1) + 1
        each = np.broadcast_to(weights, needed.shape)
        quantiles = [
            np.quantile(needed[part], recall, weights=each[part], method="inverted_cdf")
            for part, recall in (
                (np.full(needed.shape, True), GROUP_RECALL),
                (np.broadcast_to(groups[sample, None] == group, needed.shape), GROUP_RECALL),
                (scores >= cutoffs, OVERALL_RECALL),
            )
            if part.any()
        ]
        budgets[group] = max(*quantiles, 8 * TUNED_DEPTH)
    return budgets


def _exact(queries: Vectors, vectors: Vectors, rows: Rows) -> tuple[Vectors, Rows]:
    depth = min(RECALL_DEPTH + 1, len(rows))
    best = faiss.ResultHeap(len(queries), depth, keep_max=True)
    for start in range(0, len(rows), CHUNK):
        part = rows[start : start + CHUNK]
        scores, found = faiss.knn(queries, vectors[part], min(depth, len(part)), faiss.METRIC_INNER_PRODUCT)
        best.add_result(scores, part[found])
    best.finalize()
    return best.D, best.I
