"""Items as they travel from a file or a request into a catalog."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_ID_LENGTH = 512
MAX_DIMENSIONS = 8192
MAX_ATTRIBUTES = 256

# JSON values: text, finite numbers, booleans, or flat lists of those. A missing value is an absent key.
Attributes = dict[str, Any]


@dataclass
class ItemBatch:
    ids: list[str]  # not empty, at most MAX_ID_LENGTH characters, no NUL
    vectors: NDArray[np.float32]  # unit length
    groups: NDArray[np.int8]  # see Tones
    labels: list[str | None]  # the tone as the source wrote it; None where not yet labelled
    attributes: list[Attributes]


def unit_vectors(raw: NDArray[Any]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Each row at unit length, and which rows have a direction: finite, and not zero."""
    with np.errstate(all="ignore"):
        # Dividing by the largest entry first keeps the squares from overflowing or vanishing.
        scaled = raw / np.abs(raw).max(axis=1, keepdims=True).astype(np.float64)
        lengths = np.sqrt(np.einsum("ij,ij->i", scaled, scaled))
        scaled /= lengths[:, None]
    return scaled.astype(np.float32), np.isfinite(lengths)
