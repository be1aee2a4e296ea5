"""Prometheus metrics. Each worker adds to its own row of a shared table, and a scrape sums them all.

prometheus-client's own multiprocess mode costs microseconds for each observation, and a list makes a dozen.
"""

from collections.abc import Iterator
from typing import get_args

import numpy as np
from numba import njit
from numpy.typing import NDArray
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from ranking.metrics import gini, shares
from service.engine import Engine
from service.exposure import SAVES
from service.http.shared_rows import SharedRows
from service.queries import PolicyName
from service.slate import Slate

STAGES = ("retrieve", "score", "diversify")
ROUTES = ("/related-items", "/rerank", "/events", "/items", "/users", "other")
STATUSES = (200, 401, 403, 404, 409, 413, 415, 422, 500, 503)
POLICIES: tuple[str, ...] = get_args(PolicyName)
COUNTERS = {
    "events_accepted": "Feedback events stored",
    "events_duplicate": "Feedback events already known",
    "lists_unlogged": "Lists left out of the log because the store was down and the buffer full",
    "requests_shed": "Requests refused because the worker was past its capacity",
}
_COUNTER_NUMBERS = {name: number for number, name in enumerate(COUNTERS)}
BOUNDS = np.array([step * 10.0**power for power in range(-5, 1) for step in (1, 2.5, 5)] + [np.inf])
LISTS, COVERED, DEGRADED, GROUPS = range(4)  # the columns of `lists`; GROUPS is the first of up to 13

LAYOUT = np.dtype(
    [
        ("stages", float, (len(STAGES), len(BOUNDS) + 1)),  # buckets, then the sum
        ("routes", float, (len(ROUTES), len(BOUNDS) + 1)),
        ("statuses", float, (len(ROUTES), 600)),
        ("lists", float, (len(POLICIES), GROUPS + 13)),
        ("counters", float, len(COUNTERS)),
    ]
)
Table = NDArray[np.float64]


def route_of(path: str) -> int:
    """Its place in ROUTES."""
    first = "/" + path[1:].partition("/")[0]
    return ROUTES.index(first if first in ROUTES else "other")


class Metrics:
    def __init__(self, rows: SharedRows) -> None:
        self._rows, own = rows, rows.add(LAYOUT)
        self._stages, self._routes, self._statuses, self._lists, self._counters = (
            own[name][0] for name in LAYOUT.names or ()
        )

    def list_served(self, slate: Slate, degraded: bool) -> None:
        policy, tones = POLICIES.index(slate.policy), len(slate.search.groups) - 1
        _list(self._stages, self._lists, policy, slate.groups, tones, degraded, slate.seconds)

    def answered(self, route: int, status: int, seconds: float) -> None:
        _answer(self._routes, self._statuses, route, status, seconds)

    def count(self, name: str, amount: int = 1) -> None:
        self._counters[_COUNTER_NUMBERS[name]] += amount

    def compile(self, slate: Slate) -> None:
        """Runs the counting code once, on copies."""
        _list(self._stages.copy(), self._lists.copy(), 0, slate.groups, 1, False, slate.seconds)
        _answer(self._routes.copy(), self._statuses.copy(), 0, 200, 0.0)

    def totals(self) -> dict[str, Table]:
        workers = self._rows.read(LAYOUT)
        return {name: workers[name].sum(axis=0) for name in LAYOUT.names or ()}

    def families(self, engine: Engine, store_up: bool) -> Iterator[Metric]:
        totals = self.totals()
        yield _histogram(
            "evenrank_stage_seconds", "Time in each stage of a list", "stage", STAGES, totals["stages"]
        )
        yield _histogram("evenrank_request_seconds", "Time to answer", "route", ROUTES, totals["routes"])
        requests = CounterMetricFamily("evenrank_requests", "Requests answered", labels=["route", "status"])
        for route, counts in zip(ROUTES, totals["statuses"], strict=True):
            for status in sorted({*STATUSES, *np.flatnonzero(counts).tolist()}):
                requests.add_metric([route, str(status)], counts[status])
        yield requests
        yield from _list_families(totals["lists"], engine.retriever.tones.names)
        for (name, meaning), value in zip(COUNTERS.items(), totals["counters"], strict=True):
            yield CounterMetricFamily(f"evenrank_{name}", meaning, value)
        concentration = GaugeMetricFamily(
            "evenrank_gini", "Gini over all items of the fading counts", labels=["of"]
        )
        for name, (_, counted) in (
            ("impressions", engine.exposure.impressions()),
            ("saves", engine.exposure.of_arm(SAVES)),
        ):
            concentration.add_metric([name], gini(counted, engine.retriever.size))
        yield concentration
        yield GaugeMetricFamily("evenrank_catalog_items", "Items that can be listed", engine.retriever.size)
        yield GaugeMetricFamily("evenrank_store_up", "Whether the store answers and takes writes", store_up)


def _list_families(lists: Table, tones: tuple[str, ...]) -> Iterator[Metric]:
    for column, name, meaning in (
        (LISTS, "lists", "Lists served"),
        (COVERED, "lists_all_tones", "Lists that held every tone"),
        (DEGRADED, "lists_degraded", "Lists served without the store or a shard"),
    ):
        counter = CounterMetricFamily(f"evenrank_{name}", meaning, labels=["policy"])
        for policy, counts in zip(POLICIES, lists, strict=True):
            counter.add_metric([policy], counts[column])
        yield counter
    coverage = GaugeMetricFamily(
        "evenrank_div_at_k", "Share of lists with every tone, since the start", labels=["policy"]
    )
    shown = CounterMetricFamily("evenrank_impressions", "Items listed", labels=["policy", "tone"])
    share = GaugeMetricFamily(
        "evenrank_tone_share", "Share of labelled items listed, since the start", labels=["policy", "tone"]
    )
    for policy, counts in zip(POLICIES, lists, strict=True):
        for tone, count in zip((*tones, "unlabelled"), counts[GROUPS:], strict=False):
            shown.add_metric([policy, tone], count)
        if counts[LISTS]:
            coverage.add_metric([policy], counts[COVERED] / counts[LISTS])
            for tone, part in zip(tones, shares(counts[GROUPS : GROUPS + len(tones)]), strict=True):
                share.add_metric([policy, tone], part)
    yield from (coverage, shown, share)


def _histogram(name: str, meaning: str, label: str, values: tuple[str, ...], table: Table) -> Metric:
    family = HistogramMetricFamily(name, meaning, labels=[label])
    bounds = [f"{bound:g}".replace("inf", "+Inf") for bound in BOUNDS]
    for value, row in zip(values, table, strict=True):
        family.add_metric([value], list(zip(bounds, np.cumsum(row[:-1]).tolist(), strict=True)), row[-1])
    return family


@njit(cache=True)
def _observe(histogram: Table, seconds: float) -> None:
    histogram[np.searchsorted(BOUNDS, seconds)] += 1
    histogram[-1] += seconds


@njit(cache=True)
def _answer(routes: Table, statuses: Table, route: int, status: int, seconds: float) -> None:
    _observe(routes[route], seconds)
    statuses[route, status] += 1


@njit(cache=True)
def _list(
    stages: Table,
    lists: Table,
    policy: int,
    groups: NDArray[np.int8],
    tones: int,
    degraded: bool,
    stage_seconds: tuple[float, ...],
) -> None:
    for stage, seconds in enumerate(stage_seconds):
        _observe(stages[stage], seconds)
    missing = (1 << tones) - 1
    for group in groups:
        lists[policy, GROUPS + group] += 1
        missing &= ~(1 << group)
    lists[policy, LISTS] += 1
    lists[policy, COVERED] += missing == 0
    lists[policy, DEGRADED] += degraded
