"""The p99 of a list, beside the peer's, below the capacity of both."""

from statistics import median

from evenrank.loadtest.bench.case import Case, StoreName
from evenrank.loadtest.bench.feedback import personal_requests
from evenrank.loadtest.bench.processes import Server
from evenrank.loadtest.bench.report import Report
from evenrank.loadtest.bench.speed import focal_ids, list_requests, timed

LOAD = 0.7  # of the peer's capacity
RUNS, RUN_LENGTH = 3, 2.5  # the length is in scenarios
AIMS: dict[StoreName | None, float | None] = {None: 1, "SQLite": 1 / 3, "Redis": None}


def _median_p99(case: Case, server: Server, rate: float, with_users: bool) -> float:
    """Of a few runs, as one stall of the machine can set a p99."""
    runs = (personal_requests(focal_ids(case)) if with_users else list_requests(case) for _ in range(RUNS))
    return median(timed(server, run, RUN_LENGTH * case.seconds, rate).milliseconds(99) for run in runs)


def p99(case: Case, report: Report) -> None:
    """Each server is alone: even a suspended one beside it raises the peer's p99."""
    with case.peer() as peer:
        rate = LOAD * timed(peer, list_requests(case), case.seconds).rate()
        theirs = _median_p99(case, peer, rate, with_users=False)
    for store, at_most in AIMS.items():
        name = f"User, log and model on {store}" if store else "Plain"
        with report.attempt(name), case.evenrank(store) as server:
            timed(server, list_requests(case), case.seconds)  # a warm-up like the peer's
            ours = _median_p99(case, server, rate, with_users=store is not None)
            report.ratio(f"{name}: ms at {rate:,.0f}/s", ours, theirs, at_most=at_most)
