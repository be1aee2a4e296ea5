"""The benchmarks that make their own data and return a dict: `analysis`, `cluster` and `simulation`."""

import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from loadtest.bench.processes import ALL_CORES, on_cores
from loadtest.bench.report import Report

NAMES = ("analysis", "cluster", "simulation")


def _run(name: str, scale: float) -> Any:
    return importlib.import_module(f"loadtest.bench.{name}").run(scale)


def _show(name: str, result: Any, report: Report) -> None:
    if isinstance(result, dict | list):
        for key, value in result.items() if isinstance(result, dict) else enumerate(result):
            _show(f"{name} / {key}" if name else str(key), value, report)
    elif isinstance(result, int | float) and not isinstance(result, bool):
        report.value(name, result)
    else:
        report.note(f"{name}: {result}")


def run(name: str, scale: float, report: Report) -> None:
    """In a fresh process, which has all cores and none of this one's memory."""
    with on_cores(ALL_CORES), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        _show("", pool.submit(_run, name, scale).result(), report)
