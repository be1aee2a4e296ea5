"""An item's Cholesky residual d²: how much of it the recent picks do not already stand for.

Similarity is S = (1 − α)·I + α·((1 − c)·K + c·cosine), where K is the kernel on tones and c the
weight of content.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

ALPHA = 0.99  # below 1, or four picks would exhaust a kernel on four tones
Matrix = NDArray[np.float64]


def tone_kernel(tones: int, sigma: float) -> Matrix:
    """A Gaussian RBF of the distance between ranges (Kumar et al., equation 1).

    The last row and column stand for unlabelled items, which are only compared with each other.
    """
    ranges = np.arange(tones + 1)
    return np.asarray(np.exp(-((ranges[:, None] - ranges) ** 2) / (2 * sigma**2)))


@njit(cache=True, inline="always", error_model="numpy")
def condition(covariance: Matrix, column: NDArray[np.float64], tone: int, sign: float) -> None:
    """Take a pick of `tone` into the window (sign 1) or out of it (sign -1).

    With c = 0, every item of tone t has d² = 1 − α + covariance[t, t].
    """
    scale = 1 / (covariance[tone, tone] + sign * (1 - ALPHA))
    for row in range(len(column)):
        column[row] = covariance[row, tone]
    for row in range(len(column)):
        for other in range(len(column)):
            covariance[row, other] -= column[row] * column[other] * scale


@njit(cache=True, fastmath=True, inline="never")
def cosine(vectors: NDArray[np.float32], first: int, second: int) -> float:
    total = np.float32(0)
    for dimension in range(vectors.shape[1]):
        total += vectors[first, dimension] * vectors[second, dimension]
    return float(total)


@njit(cache=True, error_model="numpy")
def catch_up(
    item: int,
    recent: NDArray[np.int64],
    start: int,
    end: int,
    groups: NDArray[np.int8],
    kernel: Matrix,
    vectors: NDArray[np.float32],
    content: float,
    factors: Matrix,
    progress: NDArray[np.int64],
) -> float:
    """Extend the item's Cholesky row to the picks recent[start:end], and return its d².

    factors[item] holds that row, then a ring of its similarities to the picks, then d². progress[item]
    holds how far the row and the ring reach. Both are kept, so that no product is taken twice.
    """
    window = (factors.shape[1] - 1) // 2
    for step in range(max(progress[item, 1], start), end):
        pick = recent[step]
        tone_part = (1 - content) * kernel[groups[item], groups[pick]]
        factors[item, window + step % window] = ALPHA * (tone_part + content * cosine(vectors, item, pick))
    progress[item, 1] = max(progress[item, 1], end)
    residual = factors[item, -1] if progress[item, 0] else 1.0
    for column in range(progress[item, 0], end - start):
        pick = recent[start + column]
        value = factors[item, window + (start + column) % window]
        for earlier in range(column):
            value -= factors[item, earlier] * factors[pick, earlier]
        factors[item, column] = value / np.sqrt(factors[pick, -1])
        residual -= factors[item, column] ** 2
    progress[item, 0] = end - start
    factors[item, -1] = residual
    return residual
