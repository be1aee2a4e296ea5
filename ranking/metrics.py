"""Measures of diversity and concentration."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def default_first_screen(tones: int) -> int:
    """The places that a shopper sees without scrolling, with room for every tone."""
    return max(8, tones)


def position_weights(positions: ArrayLike) -> NDArray[np.float64]:
    """The attention that each position gets, counted from 1: the discount of DCG, 1 / log2(1 + position)."""
    return np.asarray(1 / np.log2(1 + np.asarray(positions, np.float64)))


def div_at_k(tone_counts: NDArray[Any]) -> float:
    """The share of lists (rows) that hold every tone (columns): Kumar et al., equation 4."""
    return float((tone_counts > 0).all(axis=1).mean()) if len(tone_counts) else 0.0


def shares(counts: ArrayLike) -> NDArray[np.float64]:
    """Counts as shares along the last axis; zeros where there are none."""
    values = np.asarray(counts, dtype=np.float64)
    totals = values.sum(axis=-1, keepdims=True)
    return np.asarray(values / np.where(totals > 0, totals, 1))


def entropy_bits(counts: ArrayLike) -> NDArray[np.float64]:
    """Shannon entropy along the last axis; 0 where there are no counts."""
    parts = shares(counts)
    return np.asarray((parts * np.log2(1 / np.where(parts > 0, parts, 1))).sum(axis=-1))


def lorenz(counts: ArrayLike, points: int = 101) -> NDArray[np.float64]:
    """The share of the total held by the least popular items, at evenly spaced shares of items."""
    curve = np.concatenate(([0.0], np.cumsum(shares(np.sort(counts)))))
    return np.interp(np.linspace(0, 1, points), np.linspace(0, 1, len(curve)), curve)


def gini(counts: ArrayLike, items: int | None = None) -> float:
    """Twice the area between the Lorenz curve and the diagonal, with no small-sample correction.

    `items` is the number of items in all, where `counts` leaves out those at zero.
    """
    ordered = np.sort(np.asarray(counts, dtype=np.float64))
    if not ordered.any():
        return 0.0
    area = (np.cumsum(shares(ordered)).sum() - 0.5) / max(items or 0, len(ordered))
    return float(1 - 2 * area)
