"""The baseline that the DPP has to beat: the tones take turns."""

import numpy as np

from evenrank.ranking.arrays import Flags, Floats, Groups, Integers


def round_robin(utility: Floats, groups: Groups, above_floor: Flags, tones: int, k: int) -> Integers:
    """Like the DPP, it respects the floor and leaves unlabelled items where utility put them."""
    order = np.argsort(-utility, kind="stable")
    labelled = order[groups[order] < tones]
    turns = np.full(len(labelled), len(labelled))
    for tone in range(tones):
        members = (groups[labelled] == tone) & above_floor[labelled]
        turns[members] = np.arange(members.sum())
    picks = order[:k]
    places = groups[picks] < tones
    picks[places] = labelled[np.argsort(turns, kind="stable")][: places.sum()]
    return picks
