"""What it costs to build, to start and to add a worker."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from evenrank.loadtest.bench.case import Case
from evenrank.loadtest.bench.features import lists_of
from evenrank.loadtest.bench.load import drive
from evenrank.loadtest.bench.processes import ALL_CORES, EVENRANK, Server, private_mb, serving, wait_until
from evenrank.loadtest.bench.report import Report

LOAD_SCENARIOS = 10  # long enough for exposure counts to cover most of a large catalog


def build(case: Case, report: Report) -> None:
    """Both read the same file on all cores. The figures date from when the builds were made."""
    ours, theirs, raw = case.built()[1], case.peer_built()[1], case.items * case.dim * 4 / 1e6
    report.ratio(
        "Seconds, beside the peer's HNSW", ours.seconds, theirs.seconds, at_most=case.if_full_size(2)
    )
    report.ratio("Peak MB, beside the raw vectors", ours.peak_mb, raw, at_most=case.if_full_size(4))
    report.ratio("Peak MB, beside the peer's", ours.peak_mb, theirs.peak_mb)


def start_seconds(start: Callable[[], AbstractContextManager[Server]]) -> float:
    """The quicker of two starts, as the first may find the files cold."""

    def once() -> float:
        with start() as server:
            return server.start_seconds

    return min(once(), once())


def workers(case: Case, report: Report) -> None:
    starts = start_seconds(case.evenrank), start_seconds(case.peer)
    report.ratio("Start to ready, warm, in seconds", *starts, at_most=case.if_full_size(1.5))
    with (
        case.scratch() as data,
        serving([EVENRANK, "serve", "--data", data, "--workers", 2], ALL_CORES) as server,
    ):
        wait_until(lambda: server.log.read_text().count('"ready"') == 2, "both workers")
        drive(server.port, lists_of(case), LOAD_SCENARIOS * case.seconds, keep=False).checked()
        largest = max(map(private_mb, server.process.children()))
    report.value("A worker's private MB, the larger of two after load", largest, at_most=200)
