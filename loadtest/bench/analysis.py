"""`evenrank analyze` on a log the size of Kumar et al.'s, against one group-by-user pass over it."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import polars as pl

from evenrank.catalog.writing import write_table
from evenrank.loadtest.bench.processes import ALL_CORES, EVENRANK, cost_of, on_cores
from evenrank.loadtest.bench.report import Report
from evenrank.loadtest.planted import planted_log, planted_users

USERS, ITEMS, FEWEST = 640_000, 500_000, 100
GROUP_BY_USER = """
import sys, polars as pl
pl.scan_parquet(sys.argv[1]).group_by("user_id").agg(pl.col("save").sum()).collect(engine="streaming")
"""


def run(scale: float, report: Report) -> None:
    with TemporaryDirectory(prefix="evenrank-bench-") as name:
        log, users, out = (Path(name, part) for part in ("log.parquet", "users.parquet", "report"))
        for size in (0, scale):  # the smallest first, so that the timed run finds its kernels compiled
            people, items = (max(FEWEST, round(count * size)) for count in (USERS, ITEMS))
            planted_users(people).write_parquet(users)
            with on_cores(ALL_CORES):
                rows = write_table(log, _a_step_ahead(planted_log(people, items=items)))
            analysis = cost_of(EVENRANK, "analyze", log, "--users", users, "--out", out, "--simulated")
        one_pass = median(cost_of(sys.executable, "-c", GROUP_BY_USER, log).seconds for _ in range(3))
    measure = f"{rows:,} rows of {people:,} users, beside one group-by-user pass, seconds"
    report.ratio(measure, analysis.seconds, one_pass, at_most=20)
    report.value("Peak memory, GB", analysis.peak_mb / 1000, at_most=8)


def _a_step_ahead(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Makes the next frame while this one is written."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: next(frames, None))
        while (frame := coming.result()) is not None:
            coming = pool.submit(lambda: next(frames, None))
            yield frame
