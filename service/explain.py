"""Why each item is where it is, and why a tone is missing."""

from typing import Literal, TypedDict

import numpy as np

from ranking.diversify import DEFAULT_DIVERSITY
from service.slate import Slate

Reason = Literal["not_requested", "no_eligible_item", "below_floor", "not_diversified", "no_place", "capped"]


class ItemExplanation(TypedDict):
    similarity: float
    relevance: float
    terms: dict[str, float]
    utility_rank: int


def explain_items(slate: Slate) -> list[ItemExplanation]:
    found = slate.candidates
    ranks = np.argsort(np.argsort(-slate.utility, kind="stable")) + 1
    terms = slate.arm.weights[:, None] * np.nan_to_num(slate.objectives).clip(-1e100, 1e100)
    in_use = [row for row in range(len(terms)) if row == 0 or np.abs(terms[row]).max(initial=0) > 1e-12]
    return [
        {
            "similarity": float(found.cosines[pick]),
            "relevance": float(found.relevance[pick]),
            "terms": {slate.arm.objectives[row]: float(terms[row, pick]) for row in in_use},
            "utility_rank": int(ranks[pick]),
        }
        for pick in slate.picks
    ]


def missing_tones(slate: Slate) -> dict[str, Reason]:
    names = slate.candidates.catalog.tones.names
    return {name: _reason(slate, group) for group, name in enumerate(names) if group not in slate.groups}


def _reason(slate: Slate, group: int) -> Reason:
    found = slate.candidates
    relevance = found.relevance[found.groups == group]
    if not slate.search.groups[group]:
        return "not_requested"
    if not len(relevance):
        return "no_eligible_item"
    if relevance.max() < slate.arm.floor:
        return "below_floor"
    if slate.diversity < DEFAULT_DIVERSITY:
        return "not_diversified"
    labelled = slate.groups[slate.groups < found.catalog.tones.unlabelled]
    return "capped" if slate.search.caps and len(set(labelled)) < len(labelled) else "no_place"
