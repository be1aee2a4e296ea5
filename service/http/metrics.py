"""Prometheus metrics. Each worker adds to its own row of a shared table, and a scrape sums the rows.

prometheus-client only formats the result. Its multiprocess mode takes several times as long to count a list,
and loses every count when its folder is cleaned. docs/architecture.md has the measurement.
"""

from collections.abc import Iterator
from typing import get_args

import numpy as np
from numba import njit
from numpy.typing import NDArray
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from evenrank.engine.exposure import SAVES
from evenrank.engine.pipeline import Engine
from evenrank.engine.queries import MAX_LIST, PolicyName
from evenrank.engine.slate import Slate
from evenrank.ranking.arrays import Floats
from evenrank.ranking.metrics import gini, position_weights, shares
from evenrank.service.http.shared_rows import SharedRows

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
# The columns of `lists`. From GROUPS on, one column for each tone counts impressions, and one more counts
# unlabelled items. From WEIGHTED on, the same columns follow with impressions weighted by position.
LISTS, COVERED, DEGRADED, FIRST_SCREENS, FIRST_SCREENS_COVERED, GROUPS = range(6)
MAX_GROUPS = 13
WEIGHTED = GROUPS + MAX_GROUPS
_POSITION_WEIGHTS = position_weights(np.arange(1, MAX_LIST + 1))

LAYOUT = np.dtype(
    [
        ("stages", float, (len(STAGES), len(BOUNDS) + 1)),  # buckets, then the sum
        ("routes", float, (len(ROUTES), len(BOUNDS) + 1)),
        ("statuses", float, (len(ROUTES), 600)),
        ("lists", float, (len(POLICIES), WEIGHTED + MAX_GROUPS)),
        ("counters", float, len(COUNTERS)),
    ]
)
type Counts = NDArray[np.float64]


def route_of(path: str) -> int:
    """The index in ROUTES of the route that a path belongs to."""
    first = "/" + path[1:].partition("/")[0]
    return ROUTES.index(first if first in ROUTES else "other")


def item_counts(engine: Engine) -> dict[str, Floats]:
    """The fading counts whose concentration is reported. Items that have no count are left out."""
    return {"impressions": engine.exposure.impressions()[1], "saves": engine.exposure.of_arm(SAVES)[1]}


class Metrics:
    def __init__(self, rows: SharedRows) -> None:
        self._rows, own = rows, rows.add(LAYOUT)
        self._stages, self._routes, self._statuses, self._lists, self._counters = (
            own[name][0] for name in LAYOUT.names or ()
        )

    def list_served(self, slate: Slate, degraded: bool) -> None:
        _count_list(self._stages, self._lists, slate, degraded)

    def answered(self, route: int, status: int, seconds: float) -> None:
        _count_answer(self._routes, self._statuses, route, status, seconds)

    def count(self, name: str, amount: int = 1) -> None:
        self._counters[_COUNTER_NUMBERS[name]] += amount

    def compile(self, slate: Slate) -> None:
        """Makes numba compile the counting code before the first request. Nothing is counted."""
        _count_list(self._stages.copy(), self._lists.copy(), slate, False)
        _count_answer(self._routes.copy(), self._statuses.copy(), 0, 200, 0.0)

    def totals(self) -> dict[str, Counts]:
        workers = self._rows.read(LAYOUT)
        return {name: workers[name].sum(axis=0) for name in LAYOUT.names or ()}

    def families(self, engine: Engine | None, store_up: bool) -> Iterator[Metric]:
        """With no engine, as when only `/rerank` is served, there are only request counts and times."""
        totals = self.totals()
        yield _histogram("evenrank_request_seconds", "Time to answer", "route", ROUTES, totals["routes"])
        requests = CounterMetricFamily("evenrank_requests", "Requests answered", labels=["route", "status"])
        for route, counts in zip(ROUTES, totals["statuses"], strict=True):
            for status in sorted({*STATUSES, *np.flatnonzero(counts).tolist()}):
                requests.add_metric([route, str(status)], counts[status])
        yield requests
        for (name, meaning), value in zip(COUNTERS.items(), totals["counters"], strict=True):
            yield CounterMetricFamily(f"evenrank_{name}", meaning, value)
        if engine is None:
            return
        yield _histogram(
            "evenrank_stage_seconds", "Time in each stage of a list", "stage", STAGES, totals["stages"]
        )
        yield from _list_families(totals["lists"], engine.catalog.tones.names)
        concentration = GaugeMetricFamily(
            "evenrank_gini", "Gini over all items of the fading counts", labels=["of"]
        )
        for name, counts in item_counts(engine).items():
            concentration.add_metric([name], gini(counts, engine.catalog.size))
        yield concentration
        yield GaugeMetricFamily("evenrank_catalog_items", "Items that can be listed", engine.catalog.size)
        yield GaugeMetricFamily("evenrank_store_up", "Whether the store answers and takes writes", store_up)


def _count_list(stages: Counts, lists: Counts, slate: Slate, degraded: bool) -> None:
    counts, tones = lists[POLICIES.index(slate.policy)], len(slate.search.groups) - 1
    _observe_stages(stages, slate.seconds)
    _count_tones(counts, slate.groups, tones, len(slate.cursor.shown), slate.arm.first_screen)
    if degraded:
        counts[DEGRADED] += 1


def _list_families(lists: Counts, tones: tuple[str, ...]) -> Iterator[Metric]:
    for column, name, meaning in (
        (LISTS, "lists", "Lists served"),
        (COVERED, "lists_all_tones", "Lists that held every tone"),
        (DEGRADED, "lists_degraded", "Lists served without the store or a shard"),
        (FIRST_SCREENS, "first_screens", "First pages served"),
        (FIRST_SCREENS_COVERED, "first_screens_all_tones", "First pages with every tone in the first screen"),
    ):
        counter = CounterMetricFamily(f"evenrank_{name}", meaning, labels=["policy"])
        for policy, counts in zip(POLICIES, lists, strict=True):
            counter.add_metric([policy], counts[column])
        yield counter
    for covered, of, name, meaning in (
        (COVERED, LISTS, "div_at_k", "lists with every tone"),
        (FIRST_SCREENS_COVERED, FIRST_SCREENS, "div_at_first_screen", "first screens with every tone"),
    ):
        coverage = GaugeMetricFamily(
            f"evenrank_{name}", f"Share of {meaning}, since the start", labels=["policy"]
        )
        for policy, counts in zip(POLICIES, lists, strict=True):
            if counts[of]:
                coverage.add_metric([policy], counts[covered] / counts[of])
        yield coverage
    yield from _tone_families(lists[:, GROUPS:WEIGHTED], tones, "evenrank", "listed")
    yield from _tone_families(lists[:, WEIGHTED:], tones, "evenrank_weighted", "listed, weighted by position")


def _tone_families(by_policy: Counts, tones: tuple[str, ...], prefix: str, counted: str) -> Iterator[Metric]:
    labels = ["policy", "tone"]
    shown = CounterMetricFamily(f"{prefix}_impressions", f"Items {counted}", labels=labels)
    share = GaugeMetricFamily(
        f"{prefix}_tone_share", f"Share of labelled items {counted}, since the start", labels=labels
    )
    for policy, counts in zip(POLICIES, by_policy, strict=True):
        for tone, count in zip((*tones, "unlabelled"), counts, strict=False):
            shown.add_metric([policy, tone], count)
        if counts.any():
            for tone, part in zip(tones, shares(counts[: len(tones)]), strict=True):
                share.add_metric([policy, tone], part)
    yield from (shown, share)


def _histogram(name: str, meaning: str, label: str, values: tuple[str, ...], rows: Counts) -> Metric:
    family = HistogramMetricFamily(name, meaning, labels=[label])
    bounds = [f"{bound:g}".replace("inf", "+Inf") for bound in BOUNDS]
    for value, row in zip(values, rows, strict=True):
        family.add_metric([value], list(zip(bounds, np.cumsum(row[:-1]).tolist(), strict=True)), row[-1])
    return family


@njit(cache=True)
def _observe(histogram: Counts, seconds: float) -> None:
    histogram[np.searchsorted(BOUNDS, seconds)] += 1
    histogram[-1] += seconds


@njit(cache=True)
def _count_answer(routes: Counts, statuses: Counts, route: int, status: int, seconds: float) -> None:
    _observe(routes[route], seconds)
    statuses[route, status] += 1


@njit(cache=True)
def _observe_stages(stages: Counts, stage_seconds: tuple[float, ...]) -> None:
    for stage, seconds in enumerate(stage_seconds):
        _observe(stages[stage], seconds)


@njit(cache=True)
def _count_tones(
    counts: Counts, groups: NDArray[np.int8], tones: int, earlier: int, first_screen: int
) -> None:
    """Adds a page to its policy's `counts`. `earlier` is the number of items on the pages before it."""
    missing = missing_on_screen = (1 << tones) - 1  # a bit for each tone
    for place, group in enumerate(groups):
        counts[GROUPS + group] += 1
        counts[WEIGHTED + group] += _POSITION_WEIGHTS[earlier + place]
        missing &= ~(1 << group)
        if place < first_screen:
            missing_on_screen = missing
    counts[LISTS] += 1
    counts[COVERED] += missing == 0
    if not earlier:
        counts[FIRST_SCREENS] += 1
        counts[FIRST_SCREENS_COVERED] += missing_on_screen == 0
