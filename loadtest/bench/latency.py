"""The p99 of a list, beside the peer's, below the capacity of both."""

from collections.abc import Callable
from functools import partial
from statistics import median

from loadtest.bench.case import Case, StoreName
from loadtest.bench.feedback import personal_requests
from loadtest.bench.processes import Server
from loadtest.bench.report import Report
from loadtest.bench.speed import focal_ids, list_requests, timed

LOAD = 0.7  # of the peer's capacity
RUNS, RUN_LENGTH = 3, 2.5  # the length is in scenarios
AIMS: dict[StoreName | None, float | None] = {None: 1, "SQLite": 1 / 3, "Redis": None}


def p99(case: Case, report: Report) -> None:
    """The median of a few runs, as one stall of the machine can set a p99.

    Each server is alone: even a suspended one beside it raises the peer's p99.
    """
    plain = partial(list_requests, case)

    def measured(server: Server, requests: Callable[[], list[bytes]]) -> float:
        seconds = RUN_LENGTH * case.seconds
        return median(timed(server, requests(), seconds, rate).milliseconds(99) for _ in range(RUNS))

    with case.peer() as peer:
        rate = LOAD * timed(peer, plain(), case.seconds).rate()
        theirs = measured(peer, plain)
    for store, at_most in AIMS.items():
        name = f"User, log and model on {store}" if store else "Plain"
        with report.attempt(name), case.evenrank(store) as server:
            timed(server, plain(), case.seconds)  # a warm-up like the peer's
            ours = measured(server, (lambda: personal_requests(focal_ids(case))) if store else plain)
            report.ratio(f"{name}: ms at {rate:,.0f}/s", ours, theirs, at_most=at_most)
