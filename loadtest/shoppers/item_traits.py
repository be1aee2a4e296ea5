"""The catalog as shoppers see it, which is more than the ranker does.

An item is its embedding together with hidden traits, such as cut or finish, that no embedding shows. So the
ranker's cosine is only a noisy sign of how well one item fits another.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenrank.catalog.table import ItemTable
from evenrank.errors import InputError

HIDDEN_TRAITS = 8
HIDDEN_SHARE = 0.2  # of the squared distance between two random items
QUALITY_SPREAD = 0.5  # in log odds
POPULARITY_SPREAD, POPULARITY_FROM_QUALITY = 1.0, 0.5  # of the feed that starts a visit
SAMPLE, PROBES, CLOSE_RANK, BLOCK = 20_000, 100, 10, 50_000
NO_TONE = -1.0

Floats = NDArray[np.float64]
Rows = NDArray[np.int64]


class TraitArrays(NamedTuple):
    """Both kinds of coordinates are scaled so that two random items lie about 1 apart in all."""

    vectors: NDArray[np.float32]  # the catalog's own, tone and all, as a scaled copy could take gigabytes
    vector_weight: float  # what a squared distance between two of them counts for
    hidden: NDArray[np.float32]
    tone: Floats  # from 0, the lightest, to 1; or NO_TONE
    quality: Floats
    popularity: Floats  # each item's chance of starting a visit, cumulated
    close: float  # the usual distance to a near neighbour; it sets base rates, and favours no item


@dataclass(frozen=True)
class ItemTraits:
    catalog: ItemTable
    ids: list[str]
    arrays: TraitArrays

    def draw_by_popularity(self, draws: Floats) -> Rows:
        return np.asarray(np.searchsorted(self.arrays.popularity, draws, "right"))


def draw_item_traits(catalog: ItemTable, rng: np.random.Generator) -> ItemTraits:
    vectors, groups, alive = catalog.vectors.values, catalog.groups.values, catalog.alive.values
    if np.count_nonzero(alive) < 2:
        raise InputError("shoppers need a catalog of at least 2 items; add some, or run `evenrank build`")
    sample = vectors[rng.permutation(np.flatnonzero(alive))[:SAMPLE]]
    between_random_items = 2 * float(sample.var(axis=0, ddof=1, dtype=np.float64).sum())
    vector_weight = (1 - HIDDEN_SHARE) / max(between_random_items, 1e-4)  # all vectors may be the same
    to_neighbour = _squared_distance_to_neighbour(sample[:PROBES], vectors)
    hidden = rng.standard_normal((len(vectors), HIDDEN_TRAITS), np.float32)

    merit, luck = rng.standard_normal((2, len(vectors)))
    popularity = np.exp(
        POPULARITY_SPREAD * (POPULARITY_FROM_QUALITY * merit + np.sqrt(1 - POPULARITY_FROM_QUALITY**2) * luck)
    )
    popularity = np.cumsum(popularity * alive)
    tones = catalog.tones.unlabelled
    arrays = TraitArrays(
        vectors=vectors,
        vector_weight=vector_weight,
        hidden=hidden * np.float32(np.sqrt(HIDDEN_SHARE / (2 * HIDDEN_TRAITS))),
        tone=np.where(groups < tones, groups / max(1, tones - 1), NO_TONE),
        quality=QUALITY_SPREAD * merit,
        popularity=popularity / popularity[-1],
        close=float(np.sqrt(vector_weight * to_neighbour + HIDDEN_SHARE)),
    )
    return ItemTraits(catalog, catalog.ids.texts(np.arange(len(vectors))), arrays)


def _squared_distance_to_neighbour(probes: NDArray[np.float32], vectors: NDArray[np.float32]) -> float:
    """The mean over the probes, to the neighbour at CLOSE_RANK. Vectors have length 1."""
    kept = CLOSE_RANK + 1  # an item is its own nearest
    cosines = np.empty((len(probes), 0), np.float32)
    for start in range(0, len(vectors), BLOCK):
        cosines = np.sort(np.hstack((cosines, probes @ vectors[start : start + BLOCK].T)))[:, -kept:]
    return max(0.0, 2 * (1 - float(cosines[:, 0].mean())))
