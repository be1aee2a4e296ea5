"""`python -m evenrank.loadtest.bench`: evenrank beside its peers, as Markdown on standard output."""

import os
import platform
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import psutil
import typer

from evenrank.engine.load_engine import use_one_thread
from evenrank.loadtest.bench import (
    analysis,
    cluster,
    commands,
    endurance,
    features,
    footprint,
    kernels,
    latency,
    quality,
    simulation,
    speed,
    writes,
)
from evenrank.loadtest.bench.case import Case
from evenrank.loadtest.bench.processes import ALL_CORES, LOAD_CORE
from evenrank.loadtest.bench.report import Report

Job = Callable[[Report], None]


def _plan(cases: list[Case], foundations: Path, minutes: float, scale: float) -> dict[str, dict[str, Job]]:
    """Each section's jobs, by title."""
    smallest = min(cases, key=lambda case: (case.items, case.dim))
    largest = max(cases, key=lambda case: (case.items, -case.dim))
    typical = min(cases, key=lambda case: (abs(case.items - 100_000), case.dim))

    def on(chosen: list[Case], title: str, job: Callable[[Case, Report], None]) -> dict[str, Job]:
        return {f"{title}, {case}": partial(job, case) for case in chosen}

    return {
        "build": on(cases, "Build", footprint.build),
        "http": on(cases, "/related-items", speed.lists),
        "latency": on(cases, "The p99 of /related-items", latency.p99),
        "features": on(cases, "Each feature beside a plain list", features.features),
        "rerank": on([smallest], "/rerank", speed.rerank),
        "dpp": on([typical], "The DPP alone", kernels.dpp),
        "quality": {f"Quality, {foundations.name}": partial(quality.real, foundations, typical.seed)}
        | on([typical], "Quality, synthetic", quality.synthetic),
        "recall": on(cases, "Recall@20 against exact search", quality.recall),
        "discovery": {
            f"Discovery, {foundations.name}": partial(quality.discovery, foundations, typical.seed)
        },
        "workers": on(cases, "Workers", footprint.workers),
        "events": on([smallest], "Events in batches of 100", writes.events),
        "changes": on([largest], "Live changes", writes.live_changes),
        "overload": on([typical], "Twice the capacity", endurance.overload),
        "export": on([typical], "Export", commands.export),
        "scaling": on([largest], "Beside a tenth of the input", partial(commands.scaling, scale)),
        "analysis": {"Analysis": partial(analysis.run, scale)},
        "cluster": {"The catalog in Redis": partial(cluster.run, scale)},
        "simulation": {"The simulator": partial(simulation.run, scale)},
        "soak": on([typical], f"Soak for {minutes:g} minutes", partial(endurance.soak, minutes)),
    }


SECTIONS = ", ".join(_plan([Case(1, 1, 0, 0, Path())], Path(), 0, 0))


def _sizes(text: str) -> list[tuple[int, int]]:
    if not re.fullmatch(r"\d+x\d+(,\d+x\d+)*", text):
        raise typer.BadParameter(
            "write items x dimensions, such as 1000x128,100000x768", param_hint="--sizes"
        )
    return [(int(items), int(dim)) for items, dim in re.findall(r"(\d+)x(\d+)", text)]


def _hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = psutil.virtual_memory().total / 2**30
    return f"{len(ALL_CORES)} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB"


def main(
    sections: Annotated[
        list[str] | None, typer.Argument(help=f"All but the soak by default: {SECTIONS}.")
    ] = None,
    sizes: Annotated[
        str, typer.Option(help="Items x dimensions.")
    ] = "1000x128,100000x128,1000000x128,100000x768",
    seconds: Annotated[float, typer.Option(min=0.05, help="The length of one timed scenario.")] = 3,
    seed: Annotated[int, typer.Option(min=0, help="Of the catalogs and the requests.")] = 0,
    work: Annotated[Path, typer.Option(help="Where catalogs and builds are kept for reuse.")] = Path(
        "out/bench"
    ),
    json: Annotated[Path | None, typer.Option(help="Also write the results here.")] = None,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Make evenrank's builds and models again.")
    ] = False,
    foundations: Annotated[
        Path, typer.Option(help="The real catalog; without it, its parts are skipped.")
    ] = Path("../shared/data/foundations.parquet"),
    minutes: Annotated[float, typer.Option(min=0.01, help="The length of the soak.")] = 30,
    scale: Annotated[float, typer.Option(min=0, help="Of the sections that make their own data.")] = 1,
) -> None:
    """Measure evenrank beside its peers. Exits with 1 if a part failed to run; a missed target is only shown."""
    cases = [Case(items, dim, seed, seconds, work.absolute()) for items, dim in _sizes(sizes)]
    plan = _plan(cases, foundations, minutes, scale)
    if unknown := set(sections or ()) - plan.keys():
        raise typer.BadParameter(f"no section {', '.join(sorted(unknown))}; choose from {', '.join(plan)}")
    for case in cases if rebuild else ():
        case.forget_builds()
    method = {"hardware": _hardware(), "python": platform.python_version(), "seed": seed, "seconds": seconds}
    print("; ".join(f"{name}: {value}" for name, value in method.items()))
    report = Report(method, json)
    os.sched_setaffinity(0, LOAD_CORE)
    use_one_thread()
    for name in sections or [name for name in plan if name != "soak"]:
        started = time.monotonic()
        for title, job in plan[name].items():
            report.section(title)
            with report.attempt(name):
                job(report)
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    raise typer.Exit(any(row.error for row in report.rows))


if __name__ == "__main__":
    typer.run(main)
