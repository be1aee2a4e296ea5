"""Measures each policy on a sample of the catalog, with the engine that serves."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ranking.metrics import div_at_k, entropy_bits, gini, shares
from ranking.round_robin import round_robin
from retrieval.errors import InputError
from retrieval.keys import Keys
from retrieval.search import Retriever
from retrieval.tones import Tones
from service.engine import Engine
from service.jobs.gaps import busiest_ids, supply_gaps
from service.queries import Query
from service.slate import Slate

POLICIES = ("utility", "round_robin", "inclusive", "discovery")


@dataclass
class Lists:
    """What is kept of a policy's lists, to measure them by."""

    tones: Tones
    focal_groups: list[int] = field(default_factory=list)
    counts: list[NDArray[np.int64]] = field(default_factory=list)  # of each group in each list
    relevance: list[float] = field(default_factory=list)
    keys: list[Keys] = field(default_factory=list)

    def add(self, slate: Slate, picks: NDArray[np.int64]) -> None:
        found = slate.candidates
        self.focal_groups.append(int(found.catalog.groups.array[found.focal_row]))
        self.counts.append(np.bincount(found.groups[picks], minlength=self.tones.unlabelled + 1))
        self.keys.append(found.keys[picks])
        if len(picks):
            self.relevance.append(float(found.relevance[picks].mean()))

    def measures(self, catalog_size: int) -> dict[str, Any]:
        names, focal = self.tones.names, np.array(self.focal_groups)
        everything = np.array(self.counts)
        counts = everything[:, :-1]

        def by_name(totals: NDArray[np.int64]) -> dict[str, float]:
            return dict(zip(names, shares(totals).tolist(), strict=True))

        return {
            "div_at_k": div_at_k(counts[focal < len(names)]),
            "div_at_k_all_focals": div_at_k(counts),
            "relevance_kept": float(np.mean(self.relevance)) if self.relevance else 0.0,
            "tone_shares": by_name(counts.sum(axis=0)),
            "unlabelled_share": float(shares(everything.sum(axis=0))[-1]),
            "entropy": float(entropy_bits(counts).mean()),
            "gini": gini(np.unique(np.concatenate(self.keys), return_counts=True)[1], catalog_size),
            "tone_by_focal_tone": {
                name: by_name(counts[focal == at].sum(axis=0)) for at, name in enumerate(names)
            },
        }


def sample_ids(retriever: Retriever, size: int, seed: int = 0) -> list[str]:
    """Up to `size` ids, in random order, from one pass over the catalog."""
    random, best = np.random.default_rng(seed), list[tuple[float, str]]()
    for catalog, rows in retriever.scan():
        draws = random.random(len(rows))
        lowest = np.argsort(draws)[:size]
        best = sorted([*best, *zip(draws[lowest].tolist(), catalog.ids.texts(rows[lowest]), strict=True)])[
            :size
        ]
    if not best:
        raise InputError("the catalog has no items left; add some, or run `evenrank build`")
    return [item_id for _, item_id in best]


def measure(engine: Engine, policy: str, focal_ids: Iterable[str], k: int | None = None) -> dict[str, Any]:
    """Exposure counts start from nothing, and each list adds to them, as it would in the service."""
    engine = Engine(engine.retriever, engine.settings, engine.model)
    lists, now = Lists(engine.retriever.tones), time.time()
    served = "utility" if policy == "round_robin" else policy
    for item_id in focal_ids:
        slate = engine.related(Query.model_validate({"item_id": item_id, "k": k, "policy": served}), now)
        picks, found = slate.picks, slate.candidates
        if policy == "round_robin":
            picks = round_robin(
                slate.utility, found.groups, slate.liftable, lists.tones.unlabelled, len(picks)
            )
        elif policy == "discovery":
            engine.exposure.add(slate.arm.arm, slate.keys, now)
        lists.add(slate, picks)
    return lists.measures(engine.retriever.size)


def evaluate(
    engine: Engine, k: int | None = None, sample: int = 10_000, seed: int = 0, group_by: str | None = None
) -> dict[str, Any]:
    focal_ids = sample_ids(engine.retriever, sample, seed)
    return {
        "items": engine.retriever.size,
        "supply_gaps": supply_gaps(engine, {*busiest_ids(engine, 1_000), *focal_ids}, group_by),
        "focal_items": len(focal_ids),
        "k": k or engine.policies.standard.defaults["k"],
        "policies": {name: measure(engine, name, tqdm(focal_ids, name, delay=2), k) for name in POLICIES},
    }
