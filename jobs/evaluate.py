"""Measures each policy on a sample of the catalog, with the engine that serves."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from evenrank.catalog.keys import Keys
from evenrank.catalog.tones import Tones
from evenrank.engine.pipeline import Engine
from evenrank.engine.slate import Slate
from evenrank.errors import InputError
from evenrank.jobs.gaps import busiest_ids, supply_gaps
from evenrank.jobs.slates import AT_ONCE, sample_ids, slates_of
from evenrank.ranking.metrics import div_at_k, entropy_bits, gini, position_weights, shares
from evenrank.ranking.round_robin import round_robin

POLICIES = ("utility", "round_robin", "inclusive", "discovery")
BUSIEST = 1_000  # items that are checked for supply gaps, besides the sample


@dataclass
class Lists:
    """What is kept of a policy's lists, to measure them by."""

    tones: Tones
    first_screen: int
    focal_groups: list[int] = field(default_factory=list)
    groups: list[NDArray[np.int8]] = field(default_factory=list)
    relevance: list[NDArray[np.float64]] = field(default_factory=list)
    keys: list[Keys] = field(default_factory=list)

    def add(self, slate: Slate, picks: NDArray[np.int64]) -> None:
        found = slate.candidates
        self.focal_groups.append(found.table.groups.array[found.focal_row])
        self.groups.append(found.groups[picks])
        self.relevance.append(found.relevance[picks])
        self.keys.append(found.keys[picks])

    def measures(self, catalog_size: int) -> dict[str, Any]:
        if not self.keys:
            raise InputError("the catalog has no items left; add some, or run `evenrank build`")
        names, focal = self.tones.names, np.array(self.focal_groups)
        lengths = np.array([len(keys) for keys in self.keys])
        owners = np.repeat(np.arange(len(lengths)), lengths)
        positions = np.concatenate([np.arange(1, length + 1) for length in lengths])
        cells = owners * (len(names) + 1) + np.concatenate(self.groups)

        def by_list_and_group(weights: NDArray[Any] | None = None) -> NDArray[Any]:
            return np.bincount(cells, weights, len(lengths) * (len(names) + 1)).reshape(len(lengths), -1)

        everything = by_list_and_group()
        counts, on_first_screen = (
            everything[:, :-1],
            by_list_and_group(positions <= self.first_screen)[:, :-1],
        )
        attention = by_list_and_group(position_weights(positions))[:, :-1]
        relevance = (np.concatenate(self.relevance) / lengths[owners]).sum()  # the sum of the lists' means

        def by_name(totals: NDArray[Any]) -> dict[str, float]:
            return dict(zip(names, shares(totals).tolist(), strict=True))

        return {
            "div_at_k": div_at_k(counts[focal < len(names)]),
            "div_at_k_all_focals": div_at_k(counts),
            "div_at_first_screen": div_at_k(on_first_screen[focal < len(names)]),
            "div_at_first_screen_all_focals": div_at_k(on_first_screen),
            "relevance_kept": float(relevance / max(1, np.count_nonzero(lengths))),
            "tone_shares": by_name(counts.sum(axis=0)),
            "tone_shares_by_position": by_name(attention.sum(axis=0)),
            "unlabelled_share": float(shares(everything.sum(axis=0))[-1]),
            "entropy": float(entropy_bits(counts).mean()),
            "gini": gini(np.unique(np.concatenate(self.keys), return_counts=True)[1], catalog_size),
            "tone_by_focal_tone": {
                name: by_name(counts[focal == at].sum(axis=0)) for at, name in enumerate(names)
            },
        }


def measure(engine: Engine, policy: str, focal_ids: Iterable[str], k: int | None = None) -> dict[str, Any]:
    """Exposure counts start from nothing, and each list adds to them, as it would in the service."""
    engine = engine.with_settings(engine.settings)
    lists, now = Lists(engine.catalog.tones, engine.arms.standard.first_screen), time.time()
    options = {"k": k, "policy": "utility" if policy == "round_robin" else policy}
    for slate in slates_of(engine, focal_ids, options, now, at_once=1 if policy == "discovery" else AT_ONCE):
        picks, groups = slate.picks, slate.candidates.groups
        if policy == "round_robin":
            picks = round_robin(slate.utility, groups, slate.above_floor, lists.tones.unlabelled, len(picks))
        elif policy == "discovery":
            engine.exposure.add(slate.arm.name, slate.keys, now)
        lists.add(slate, picks)
    return lists.measures(engine.catalog.size)


def evaluate(
    engine: Engine, k: int | None = None, sample: int = 10_000, seed: int = 0, group_by: str | None = None
) -> dict[str, Any]:
    focal_ids = sample_ids(engine.catalog.scan(), sample, seed)
    return {
        "items": engine.catalog.size,
        "supply_gaps": supply_gaps(engine, {*busiest_ids(engine, BUSIEST), *focal_ids}, group_by),
        "focal_items": len(focal_ids),
        "k": k or engine.arms.standard.defaults["k"],
        "first_screen": engine.arms.standard.first_screen,
        "policies": {name: measure(engine, name, tqdm(focal_ids, name, delay=2), k) for name in POLICIES},
    }
