"""Exact search over a catalog file: the independent answer that lists are judged by."""

from pathlib import Path

import faiss
import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenrank.loadtest.bench.peer import TONES, Floats, Rows

K = 20
UNLABELLED = len(TONES)


class Exact:
    def __init__(self, catalog: Path) -> None:
        table = pl.read_parquet(catalog, columns=["id", "skin_tone", "embedding"])
        self.ids: list[str] = table["id"].to_list()
        self.rows = {item_id: row for row, item_id in enumerate(self.ids)}
        groups = table["skin_tone"].replace_strict(TONES, range(UNLABELLED), default=UNLABELLED)
        self.groups: NDArray[np.int8] = groups.to_numpy().astype(np.int8)
        numbers = table["embedding"].explode().to_numpy().reshape(len(table), -1)
        self.vectors: Floats = np.array(numbers, np.float32)
        faiss.normalize_L2(self.vectors)
        self._random_cosine = float(np.square(self.vectors.mean(axis=0, dtype=np.float64)).sum())

    def nearest(
        self, vectors: Floats, k: int, barred: Rows | None = None, group: int | None = None
    ) -> tuple[Rows, Floats]:
        """Each vector's nearest rows and their cosines, without its `barred` row; -1 where there are too few."""
        among = np.arange(len(self.ids)) if group is None else np.flatnonzero(self.groups == group)
        searched = self.vectors if group is None else self.vectors[among]
        cosines, found = faiss.knn(vectors, searched, k + 1, faiss.METRIC_INNER_PRODUCT)
        rows = np.where(found < 0, -1, among[found])
        is_barred = rows == (-1 if barred is None else barred[:, None])
        kept = np.argsort(is_barred, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(rows, kept, 1), np.take_along_axis(cosines, kept, 1)

    def relevance(self, cosines: Floats, nearest: Floats) -> Floats:
        """0 for a random item and 1 for the mean of the 20 nearest, whose cosines begin each row of `nearest`."""
        typical = nearest[:, :K].mean(axis=1, keepdims=True)
        return np.asarray((cosines - self._random_cosine) / (typical - self._random_cosine))
