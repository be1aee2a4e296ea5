"""Why each item is where it is, and why a tone is missing."""

from typing import Literal, TypedDict

import numpy as np

from evenrank.engine.slate import Slate
from evenrank.ranking.diversify import DEFAULT_DIVERSITY
from evenrank.ranking.utility import add_term

Reason = Literal["not_requested", "no_eligible_item", "below_floor", "not_diversified", "no_place", "capped"]


class ItemExplanation(TypedDict):
    similarity: float
    relevance: float
    terms: dict[str, float]
    utility_rank: int


def explain_items(slate: Slate) -> list[ItemExplanation]:
    found = slate.candidates
    ranks = np.argsort(np.argsort(-slate.utility, kind="stable")) + 1
    terms = {name: np.zeros(len(ranks)) for name in slate.objectives}
    for name, values in slate.objectives.items():
        add_term(terms[name], slate.weights[name], values)
    in_use = [
        name for name, term in terms.items() if name == "relevance" or np.abs(term).max(initial=0) > 1e-12
    ]
    return [
        {
            "similarity": float(found.scores["similarity"][pick]),
            "relevance": float(found.relevance[pick]),
            "terms": {name: float(terms[name][pick]) for name in in_use},
            "utility_rank": int(ranks[pick]),
        }
        for pick in slate.picks
    ]


def missing_tones(slate: Slate) -> dict[str, Reason]:
    names = slate.candidates.table.tones.names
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
    labelled = slate.groups[slate.groups < found.table.tones.unlabelled]
    return "capped" if slate.search.caps and len(set(labelled)) < len(labelled) else "no_place"
