"""The batch commands: `export` beside the peer, and what ten times the input costs each of them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from evenrank.catalog.writing import write_table
from evenrank.loadtest.bench import feedback
from evenrank.loadtest.bench.case import Case, serve
from evenrank.loadtest.bench.footprint import start_seconds
from evenrank.loadtest.bench.kernels import calls_per_second
from evenrank.loadtest.bench.peer import Peer, Query
from evenrank.loadtest.bench.processes import EVENRANK, Cost, cost_of
from evenrank.loadtest.bench.report import Report
from evenrank.loadtest.planted import planted_log

LOGGED_LISTS, ANALYSED_USERS, SIMULATED_USERS = 5_000, 5_000, 200  # the smaller of each pair


def _on_catalog(command: str, out: str | None, case: Case) -> Cost:
    with case.scratch() as data:
        return cost_of(EVENRANK, command, "--data", data, *(("--out", data / out) if out else ()))


def export(case: Case, report: Report) -> None:
    cost, peer = _on_catalog("export", "lists.parquet", case), Peer(case.peer_built()[0])
    calls = [partial(peer.related, Query(item_id=item_id)) for item_id in case.focal_ids(10_000)]
    theirs = calls_per_second(calls, case.seconds)
    name = "Lists/s: the whole command on all cores, beside the peer in a loop on one"
    report.ratio(name, case.items / cost.seconds, theirs, at_least=10 if case.items >= 100_000 else None)


def _serve(case: Case) -> Cost:
    with case.evenrank() as server:
        return Cost(start_seconds(case.evenrank), server.resident_mb())


def _on_log(case: Case, lists: int) -> dict[str, Cost]:
    with case.scratch() as data:
        with serve(data) as server:
            feedback.shop(server.port, case.focal_ids(lists), case.random)
        return {
            "logs": cost_of(EVENRANK, "logs", "--data", data, "--out", data / "log.parquet"),
            "train": cost_of(EVENRANK, "train", "--data", data),
            "rollback model": cost_of(EVENRANK, "rollback", "model", "--data", data),
        }


def _analyze(case: Case, users: int) -> Cost:
    with case.scratch() as folder:
        write_table(folder / "log.parquet", planted_log(users, case.seed))
        return cost_of(EVENRANK, "analyze", folder / "log.parquet", "--out", folder / "report")


def _simulate(case: Case, users: int) -> Cost:
    with case.scratch() as data:
        return cost_of(EVENRANK, "simulate", "--data", data, "--users", users, "--out", data.with_name("out"))


def scaling(scale: float, case: Case, report: Report) -> None:
    """Each command whole, with its start, on the larger input beside a tenth of it."""
    tenth = replace(case, items=case.items // 10)

    def compare(name: str, large: Cost, small: Cost) -> None:
        report.ratio(f"{name}: seconds", large.seconds, small.seconds, at_most=15)
        report.ratio(f"{name}: peak MB", large.peak_mb, small.peak_mb, at_most=10)

    by_items: dict[str, Callable[[Case], Cost]] = {
        "generate": lambda case: case.catalog()[1],
        "build": lambda case: case.built()[1],
        "serve": _serve,
        "evaluate": partial(_on_catalog, "evaluate", None),
        "tune": partial(_on_catalog, "tune", "tuned.toml"),
        "export": partial(_on_catalog, "export", "lists.parquet"),
    }
    for name, cost in by_items.items():
        with report.attempt(name):
            small = cost(tenth)  # first, so that it is not the larger run that compiles
            compare(f"`{name}`, {case.items:,} items", cost(case), small)
    with report.attempt("logs, train and rollback"):
        lists = max(400, int(LOGGED_LISTS * scale))
        few, many = _on_log(tenth, lists), _on_log(tenth, 10 * lists)
        for name in few:
            compare(f"`{name}`, {10 * lists:,} lists", many[name], few[name])
    for name, job, usual in (("analyze", _analyze, ANALYSED_USERS), ("simulate", _simulate, SIMULATED_USERS)):
        with report.attempt(name):
            small = job(tenth, users := max(50, int(usual * scale)))
            compare(f"`{name}`, {10 * users:,} users", job(tenth, 10 * users), small)
