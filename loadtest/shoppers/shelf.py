"""The catalog as shoppers see it: each item's style and tone, and an appeal that the ranker is never told."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import orth

from retrieval.catalog import Catalog
from retrieval.errors import InputError

QUALITY_SPREAD = 0.5  # in log odds
FAME_SPREAD, FAME_FROM_QUALITY = 1.0, 0.5  # how unevenly items are met elsewhere, and how deservedly
SAMPLE, PROBES, CLOSE_RANK, BLOCK = 20_000, 100, 10, 50_000
NO_TONE = -1.0

Floats = NDArray[np.float64]
Rows = NDArray[np.int64]


class Looks(NamedTuple):
    vectors: NDArray[np.float32]  # the catalog's own, as a copy without their tone could take gigabytes
    toned: NDArray[np.float32]  # the part of each vector that lies where the tones differ
    stretch: NDArray[np.float32]  # what brings the rest, its style, back to length 1
    tone: Floats  # from 0, the lightest, to 1; or NO_TONE
    quality: Floats
    fame: Floats  # cumulative chances of being met
    unrelated: float  # the style cosine of two random items
    close: float  # and of an item and a near neighbour


@dataclass(frozen=True)
class Shelf:
    catalog: Catalog
    ids: list[str]
    looks: Looks

    def famous(self, draws: Floats) -> Rows:
        return np.asarray(np.searchsorted(self.looks.fame, draws, "right"))


def stock_shelf(catalog: Catalog, rng: np.random.Generator) -> Shelf:
    vectors, groups, alive = catalog.vectors.values, catalog.groups.values, catalog.alive.values
    if np.count_nonzero(alive) < 2:
        raise InputError("shoppers need a catalog of at least 2 items; add some, or run `evenrank build`")
    sample = rng.permutation(np.flatnonzero(alive))[:SAMPLE]
    tones = catalog.tones.unlabelled
    toned = vectors @ _tone_axes(vectors[sample], groups[sample], tones)
    stretch = 1 / np.sqrt(np.maximum(1 - np.square(toned).sum(axis=1), np.float32(1e-3)))

    def cosines(first: Rows, second: Rows | slice) -> NDArray[np.float32]:
        dots = vectors[first] @ vectors[second].T - toned[first] @ toned[second].T
        return np.asarray(dots * stretch[first, None] * stretch[second])

    probes, rank = sample[:PROBES], min(CLOSE_RANK, len(sample) - 1) + 1  # an item is its own nearest
    best = np.empty((len(probes), 0), np.float32)
    for start in range(0, len(vectors), BLOCK):
        best = np.sort(np.hstack((best, cosines(probes, slice(start, start + BLOCK)))))[:, -rank:]
    unrelated = float(cosines(probes, sample).mean())

    merit, luck = rng.standard_normal((2, len(vectors)))
    fame = np.exp(FAME_SPREAD * (FAME_FROM_QUALITY * merit + np.sqrt(1 - FAME_FROM_QUALITY**2) * luck))
    fame = np.cumsum(fame * alive)
    tone = np.where(groups < tones, groups / max(1, tones - 1), NO_TONE)
    close = max(float(best[:, 0].mean()), unrelated + 0.05)
    looks = Looks(vectors, toned, stretch, tone, QUALITY_SPREAD * merit, fame / fame[-1], unrelated, close)
    return Shelf(catalog, catalog.ids.texts(np.arange(len(vectors))), looks)


def _tone_axes(vectors: NDArray[np.float32], groups: NDArray[np.int8], tones: int) -> NDArray[np.float32]:
    """Tone has a preference of its own, so it is kept out of style, where it would count twice."""
    means = np.array([vectors[groups == tone].mean(axis=0) for tone in range(tones) if tone in groups])
    if len(means) < 2:
        return np.zeros((vectors.shape[1], 0), np.float32)
    return np.asarray(orth((means[1:] - means[0]).T)[:, : vectors.shape[1] // 2], np.float32)
