"""An item's Cholesky residual d²: how much of it the recent picks do not already stand for.

Similarity is S = (1 − α)·I + α·((1 − c)·K + c·cosine), where K is the kernel on tones and c the
weight of content.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

ALPHA = 0.99  # below 1, or four picks would exhaust a kernel on four tones
Floats = NDArray[np.float64]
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


@njit(cache=True, fastmath=True)
def compare(
    pick: int,
    groups: NDArray[np.int8],
    kernel: Matrix,
    vectors: NDArray[np.float32],
    content: float,
    out: Floats,
) -> None:
    """Every other item's similarity to a pick, with c above 0."""
    picked = vectors[pick]
    for item in range(len(out)):
        cosine = np.float32(0)
        for dimension in range(len(picked)):
            cosine += vectors[item, dimension] * picked[dimension]
        out[item] = cosine
    tone_parts = ALPHA * (1 - content) * kernel[groups[pick]]
    for item in range(len(out)):
        out[item] = ALPHA * content * out[item] + tone_parts[np.uint8(groups[item])]


@njit(cache=True, fastmath=True, error_model="numpy")
def eliminate(pick: int, similarities: Floats, factors: Matrix, column: int, residuals: Floats) -> None:
    """Add a pick's column to the Cholesky factors, and lower every item's d² by it."""
    factor = factors[column]
    for item in range(len(factor)):
        factor[item] = similarities[item]
    for at in range(column):
        earlier, weight = factors[at], factors[at, pick]
        for item in range(len(factor)):
            factor[item] -= weight * earlier[item]
    scale = 1 / np.sqrt(residuals[pick])
    factor[pick] = 0  # it is no candidate now, and its similarity to itself was not worked out
    for item in range(len(factor)):
        factor[item] *= scale
        residuals[item] -= factor[item] * factor[item]
