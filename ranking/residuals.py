"""An item's Cholesky residual d²: how much of it the recent picks do not already stand for.

Similarity is S = (1 − α)·I + α·((1 − c)·K + c·cosine), where K is the kernel on tones and c the
weight of content.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evenrank.ranking.arrays import Floats, Groups, Matrix, Positions, Vectors

ALPHA = 0.99  # below 1, or four picks would exhaust a kernel on four tones


def tone_kernel(tones: int, sigma: float) -> Matrix:
    """A Gaussian RBF of the distance between ranges (Kumar et al., equation 1).

    The last row and column stand for unlabelled items, whose places are filled apart from the others'.
    """
    ranges = np.arange(tones + 1)
    return np.asarray(np.exp(-((ranges[:, None] - ranges) ** 2) / (2 * sigma**2)))


@njit(cache=True, inline="always", error_model="numpy")
def condition(covariance: Matrix, column: Floats, tone: int, sign: float) -> None:
    """Take a pick of `tone` into the window (sign 1) or out of it (sign -1).

    With c = 0, every item of tone t has d² = 1 − α + covariance[t, t].
    """
    scale = 1 / (covariance[tone, tone] + sign * (1 - ALPHA))
    for row in range(len(column)):
        column[row] = covariance[row, tone]
    for row in range(len(column)):
        for other in range(len(column)):
            covariance[row, other] -= column[row] * column[other] * scale


@njit(cache=True)
def take_in(
    picks: Positions,
    basis: Vectors,
    items: NDArray[np.uint32],
    vectors: Vectors,
    groups: Groups,
    kernel: Matrix,
    content: float,
    residuals: Floats,
) -> None:
    """With c above 0: bring the items' d² up to date with the last pick. `basis` has a row for each in the window."""
    window = len(basis)
    row = min(len(picks), window) - 1
    if len(picks) > window:  # put last, the pick that leaves gets a row that says what it alone stood for
        for at in range(window):
            pick = picks[at - window if at < row else -window - 1]
            _orthogonalise(basis, at, pick, vectors, groups, kernel, content)
        _project(basis[row], -1.0, items, vectors, groups, residuals)
    _orthogonalise(basis, row, picks[-1], vectors, groups, kernel, content)
    _project(basis[row], 1.0, items, vectors, groups, residuals)


@njit(cache=True, fastmath=True, error_model="numpy")
def _orthogonalise(
    basis: Vectors, row: int, pick: int, vectors: Vectors, groups: Groups, kernel: Matrix, content: float
) -> None:
    """A step of Gram–Schmidt, which makes basis[row] stand for `pick` given the rows before.

    A row is a vector and then an offset for each group. Any other item's Cholesky factor for that pick is its
    own vector times the row's, plus its group's offset.
    """
    new, dimensions, residual = basis[row], vectors.shape[1], 1.0
    for dimension in range(dimensions):
        new[dimension] = ALPHA * content * vectors[pick, dimension]
    for group in range(len(kernel)):
        new[dimensions + group] = ALPHA * (1 - content) * kernel[groups[pick], group]
    for earlier in range(row):
        factor = basis[earlier, dimensions + groups[pick]]
        for dimension in range(dimensions):
            factor += vectors[pick, dimension] * basis[earlier, dimension]
        residual -= factor * factor
        for at in range(len(new)):
            new[at] -= factor * basis[earlier, at]
    scale = np.float32(1 / np.sqrt(residual))
    for at in range(len(new)):
        new[at] *= scale


@njit(cache=True, fastmath=True)
def _project(
    row: Vectors, sign: float, items: NDArray[np.uint32], vectors: Vectors, groups: Groups, residuals: Floats
) -> None:
    """Take the pick of a basis row into the items' d² (sign 1) or out of them (sign -1).

    Four items share each read of the row. Where they do not divide by four, some come up twice at once.
    """
    dimensions, last = vectors.shape[1], len(items) - 1
    offsets = row[dimensions:]
    for at in range(0, len(items), 4):
        a, b, c, d = items[at], items[min(at + 1, last)], items[min(at + 2, last)], items[min(at + 3, last)]
        of_a, of_b, of_c, of_d = (
            offsets[groups[a]],
            offsets[groups[b]],
            offsets[groups[c]],
            offsets[groups[d]],
        )
        for dimension in range(dimensions):
            of_a += vectors[a, dimension] * row[dimension]
            of_b += vectors[b, dimension] * row[dimension]
            of_c += vectors[c, dimension] * row[dimension]
            of_d += vectors[d, dimension] * row[dimension]
        residuals[a], residuals[b], residuals[c], residuals[d] = (
            residuals[a] - sign * of_a * of_a,
            residuals[b] - sign * of_b * of_b,
            residuals[c] - sign * of_c * of_c,
            residuals[d] - sign * of_d * of_d,
        )
