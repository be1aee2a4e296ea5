"""The baseline that the DPP has to beat: the tones take turns."""

import numpy as np
from numpy.typing import NDArray


def round_robin(
    utility: NDArray[np.float64], groups: NDArray[np.int8], liftable: NDArray[np.bool_], tones: int, k: int
) -> NDArray[np.int64]:
    """Like the DPP, it respects the floor and leaves unlabelled items where utility put them."""
    order = np.argsort(-utility, kind="stable")
    labelled = order[groups[order] < tones]
    turns = np.full(len(labelled), len(labelled))
    for tone in range(tones):
        members = (groups[labelled] == tone) & liftable[labelled]
        turns[members] = np.arange(members.sum())
    picks = order[:k]
    places = groups[picks] < tones
    picks[places] = labelled[np.argsort(turns, kind="stable")][: places.sum()]
    return picks
