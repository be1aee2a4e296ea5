"""`GET /stats`: the figures of `/metrics` as JSON, with shares and percentiles already computed."""

import time
from typing import TypedDict

import numpy as np
from fastapi import APIRouter

from evenrank.ranking.arrays import Floats
from evenrank.ranking.metrics import gini, lorenz, shares
from evenrank.service.http.metrics import (
    BOUNDS,
    COVERED,
    DEGRADED,
    FIRST_SCREENS,
    FIRST_SCREENS_COVERED,
    GROUPS,
    LISTS,
    POLICIES,
    ROUTES,
    STAGES,
    WEIGHTED,
    Counts,
    item_counts,
)
from evenrank.service.http.routing import CurrentWorker

router = APIRouter(tags=["Operations"])


class PolicyStats(TypedDict):
    """Tone shares are of the labelled items listed; the weighted ones count position p as 1 / log2(1 + p).

    Only a first page has a first screen, so `div_at_first_screen` is null until one is served.
    """

    lists: int
    lists_all_tones: int
    lists_degraded: int
    div_at_k: float
    first_screens: int
    first_screens_all_tones: int
    div_at_first_screen: float | None
    tone_shares: dict[str, float]
    weighted_tone_shares: dict[str, float]
    unlabelled_share: float


class Latency(TypedDict):
    """The mean is exact, and the percentiles are estimated from a histogram."""

    count: int
    mean_ms: float
    p50_ms: float
    p95_ms: float
    p99_ms: float


class Concentration(TypedDict):
    """`lorenz` is the share of the total held by the least popular 0%, 1%, … 100% of items."""

    total: float
    gini: float
    lorenz: list[float]


class Stats(TypedDict):
    time: float
    snapshot: str
    model: str | None
    items: int
    degraded: bool
    policies: dict[str, PolicyStats]
    routes: dict[str, Latency]
    stages: dict[str, Latency]
    concentration: dict[str, Concentration]


@router.get("/stats")
def live_stats(worker: CurrentWorker) -> Stats:  # not async: a large catalog's counts are sorted in a thread
    """Lists and latency since this replica started, and the concentration of the fading counts.

    A policy, route or stage that has not been used yet is left out.
    """
    engine, totals = worker.engine, worker.metrics.totals()
    catalog = engine.catalog
    counted = item_counts(engine)
    return Stats(
        time=time.time(),
        snapshot=catalog.name,
        model=engine.model.name if engine.model else None,
        items=catalog.size,
        degraded=worker.degraded,
        policies={
            name: _policy(row, catalog.tones.names)
            for name, row in zip(POLICIES, totals["lists"], strict=True)
            if row[LISTS]
        },
        routes=_latencies(ROUTES, totals["routes"]),
        stages=_latencies(STAGES, totals["stages"]),
        concentration={
            name: _concentration(counts, catalog.size) for name, counts in counted.items() if counts.any()
        },
    )


def _policy(row: Counts, tones: tuple[str, ...]) -> PolicyStats:
    groups, weighted = row[GROUPS : GROUPS + len(tones) + 1], row[WEIGHTED : WEIGHTED + len(tones)]
    screens, covered_screens = int(row[FIRST_SCREENS]), int(row[FIRST_SCREENS_COVERED])
    return PolicyStats(
        lists=int(row[LISTS]),
        lists_all_tones=int(row[COVERED]),
        lists_degraded=int(row[DEGRADED]),
        div_at_k=float(row[COVERED] / row[LISTS]),
        first_screens=screens,
        first_screens_all_tones=covered_screens,
        div_at_first_screen=covered_screens / screens if screens else None,
        tone_shares=dict(zip(tones, shares(groups[:-1]).tolist(), strict=True)),
        weighted_tone_shares=dict(zip(tones, shares(weighted).tolist(), strict=True)),
        unlabelled_share=float(shares(groups)[-1]),
    )


def _latencies(names: tuple[str, ...], histograms: Counts) -> dict[str, Latency]:
    return {name: latency(row) for name, row in zip(names, histograms, strict=True) if row[:-1].any()}


def latency(histogram: Counts) -> Latency:
    """Percentiles are interpolated linearly within a bucket, as in Prometheus."""
    cumulative = np.concatenate(([0], np.cumsum(histogram[:-1])))
    edges = np.concatenate(([0], BOUNDS[:-1], BOUNDS[-2:-1])) * 1000
    p50, p95, p99 = np.interp(np.array([0.5, 0.95, 0.99]) * cumulative[-1], cumulative, edges).tolist()
    mean = float(histogram[-1] / cumulative[-1] * 1000)
    return Latency(count=int(cumulative[-1]), mean_ms=mean, p50_ms=p50, p95_ms=p95, p99_ms=p99)


def _concentration(counts: Floats, items: int) -> Concentration:
    everything = np.pad(counts, (max(0, items - len(counts)), 0))
    return Concentration(
        total=float(counts.sum()), gini=gini(counts, items), lorenz=lorenz(everything).tolist()
    )
