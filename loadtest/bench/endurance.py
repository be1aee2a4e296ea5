"""The service under strain: twice its capacity for a minute, and a long soak of mixed work."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle, islice
from typing import Any

import numpy as np

from evenrank.loadtest.bench.case import Case, serve
from evenrank.loadtest.bench.feedback import event_batches, user_id
from evenrank.loadtest.bench.load import drive, encode
from evenrank.loadtest.bench.processes import EVENRANK, cost_of, private_mb
from evenrank.loadtest.bench.report import Report
from evenrank.loadtest.bench.speed import list_requests, timed
from evenrank.loadtest.bench.writes import new_item

OVERLOAD_SCENARIOS = 20  # a minute, at the default length of a scenario
MOST_CONNECTIONS = 10_000
SOAK_RATE, WINDOWS, REBUILD_WINDOWS = 500, 10, (3, 6)
LIVE_ITEMS = 100  # each added item is deleted this many additions later, so the catalog keeps its size


def overload(case: Case, report: Report) -> None:
    requests, seconds = list_requests(case), OVERLOAD_SCENARIOS * case.seconds
    with case.evenrank() as server, ThreadPoolExecutor(1) as pool:
        capacity = timed(server, requests, case.seconds).rate()
        # Enough callers that it is the service that turns them away, and not the generator that holds them back.
        connections = int(min(MOST_CONNECTIONS, capacity))
        running = pool.submit(
            drive, server.port, cycle(requests), seconds, 2 * capacity, connections, False, 10
        )
        memory = []
        while not running.done():
            memory.append(private_mb(server.process))
            time.sleep(seconds / 100)
        load = running.result()
        afterwards = timed(server, requests, case.seconds).rate()
    failures, (first, second) = load.failures(), np.array_split(memory, 2)
    report.ratio(f"Answered/s over {seconds:.0f} s, beside capacity", load.rate(), capacity, at_least=0.8)
    report.value("Share shed with 503", failures.pop(503, 0) / len(load.due))
    report.value("Requests with another error, or no answer", failures.total(), at_most=0)
    report.value("p99 in ms, shed or not", load.milliseconds(99))
    report.ratio("Peak private MB, second half beside first", second.max(), first.max(), at_most=1.1)
    report.ratio("Requests/s afterwards, beside capacity", afterwards, capacity)


def _mixed(case: Case) -> Iterator[bytes]:
    """Of each 100 requests: 90 lists, 7 batches of 10 events, and an item added, changed and deleted."""
    focal, vectors = cycle(case.focal_ids(100_000)), cycle(case.embeddings(1000))
    batches, users = event_batches(case.focal_ids(10_000), size=10), map(user_id, count())
    options: Iterator[dict[str, Any]] = cycle(
        [{}] * 6 + [{"filters": {"in_stock": True}}, {"max_per": {"brand": 2}}, {"policy": "discovery"}]
    )
    for turn in count():
        for step in range(90):
            asked = {"item_id": next(focal)} if step % 10 else {"embedding": next(vectors)}
            yield encode("/related-items", {**asked, **next(options), "user_id": next(users)})
            if step % 13 == 0:
                yield encode("/events", {"events": next(batches)})
        yield encode("/items", {"items": [new_item(turn, next(vectors))]}, "PUT")
        yield encode(
            "/items", {"items": [{"id": next(focal), "attributes": {"price": 9.5 + turn % 90}}]}, "PATCH"
        )
        if turn >= LIVE_ITEMS:
            yield encode(f"/items/new-{turn - LIVE_ITEMS}", method="DELETE")


def soak(minutes: float, case: Case, report: Report) -> None:
    """Growth is the last two windows against the second and third; the first one warms up."""
    requests, each, failed = _mixed(case), int(SOAK_RATE * minutes * 60 / WINDOWS), 0
    windows, builds = [], []
    with (
        case.scratch(case.trained("SQLite")[0]) as data,
        serve(data) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        for window in range(WINDOWS):
            if window in REBUILD_WINDOWS:
                builds.append(pool.submit(cost_of, EVENRANK, "build", case.catalog()[0], "--data", data))
            load = drive(server.port, islice(requests, each), rate=SOAK_RATE, connections=256, keep=False)
            figures = {
                "private MB": private_mb(server.process),
                "resident MB": server.resident_mb(),
                "p50 in ms": load.milliseconds(50),
                "p99 in ms": load.milliseconds(99),
            }
            windows.append(figures)
            failed += (failures := load.failures()).total()
            shown = ", ".join(f"{name} {value:.1f}" for name, value in figures.items())
            name = f"Window {window + 1}{' (rebuild)' * (window in REBUILD_WINDOWS)}: {shown}"
            report.value(f"{name}; failed requests {dict(failures) or ''}".strip(), failures.total())
        for build in builds:
            build.result()
    report.value(f"Failed requests of {each * WINDOWS:,}", failed, at_most=0)
    for name, noise in {"private MB": 1.1, "resident MB": 1.1, "p50 in ms": 1.2, "p99 in ms": 1.5}.items():
        series = [figures[name] for figures in windows]
        report.ratio(f"Late beside early: {name}", sum(series[-2:]) / 2, sum(series[1:3]) / 2, at_most=noise)
