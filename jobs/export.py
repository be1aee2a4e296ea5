"""Writes every item's list, as the service would give it to a shopper it does not know."""

import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from tqdm import tqdm

from evenrank.catalog.writing import write_table
from evenrank.engine.load_engine import opened, use_one_thread
from evenrank.engine.pipeline import Engine
from evenrank.engine.queries import Options
from evenrank.engine.settings import Settings
from evenrank.errors import InputError
from evenrank.jobs.slates import slates_of

CHUNK = 1_000  # lists, for one process at a time
LISTS_PER_PROCESS = 30_000  # fewer are made sooner than another process can open the catalog


class _Lists(NamedTuple):
    focal_ids: list[str]
    lengths: list[int]
    item_ids: str  # joined by NUL, which is far quicker to pass between processes
    scores: NDArray[np.float64]
    groups: NDArray[np.int8]


class Exported(NamedTuple):
    rows: int
    lists: int


@dataclass
class _Job:
    """All that another process needs in order to make the same lists. Snapshots are mapped, so they share memory."""

    data: Path
    settings: Settings
    catalog: str
    options: Options
    now: float


_engines: dict[str, Engine] = {}  # in a worker process, the one that it opened
_left_open = ExitStack()


def export(
    data: Path,
    settings: Settings,
    out: Path,
    options: Options,
    spreadsheet_safe: bool,
    max_processes: int | None = None,
) -> Exported:
    """By default, a large catalog gets a process for each core."""
    with opened(data, settings) as (engine, _), ExitStack() as stack:
        job, size = _Job(data, settings, engine.catalog.name, options, time.time()), engine.catalog.size
        processes = min(max_processes or os.process_cpu_count() or 1, size // LISTS_PER_PROCESS)
        parts: Iterator[_Lists]
        if processes > 1:
            pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), use_one_thread)
            stack.callback(pool.shutdown, cancel_futures=True)
            # The buffer keeps memory from growing if the disk is slow.
            parts = pool.map(_lists_in_worker, repeat(job), _chunks(engine), buffersize=4 * processes)
        else:
            parts = (_lists(engine, job, chunk) for chunk in _chunks(engine))
        names = pl.Series([*engine.catalog.tones.names, None], dtype=pl.String)
        progress = stack.enter_context(tqdm(total=size, desc="Exporting", unit=" lists"))

        def frames() -> Iterator[pl.DataFrame]:
            for lists in chain([_lists(engine, job, [])], parts):  # the first gives even no rows a header
                progress.update(len(lists.focal_ids))
                yield _frame(lists, names)

        return Exported(write_table(out, frames(), spreadsheet_safe), size)


def _lists_in_worker(job: _Job, focal_ids: list[str]) -> _Lists:
    if not _engines:
        engine, _ = _left_open.enter_context(opened(job.data, job.settings))
        _engines[engine.catalog.name] = engine
    if job.catalog not in _engines:
        raise InputError("another catalog was published as the export began; run it again")
    return _lists(_engines[job.catalog], job, focal_ids)


def _chunks(engine: Engine) -> Iterator[list[str]]:
    for catalog, rows in engine.catalog.scan():
        for start in range(0, len(rows), CHUNK):
            yield catalog.ids.texts(rows[start : start + CHUNK])


def _lists(engine: Engine, job: _Job, focal_ids: list[str]) -> _Lists:
    found, lengths, item_ids, scores, groups = [], [], [], [np.empty(0)], [np.empty(0, np.int8)]
    for slate in slates_of(engine, focal_ids, job.options.chosen(), job.now):
        found.append(str(slate.query.item_id))
        lengths.append(len(slate.ids))
        item_ids += slate.ids
        scores.append(slate.utility[slate.picks])
        groups.append(slate.groups)
    return _Lists(found, lengths, "\0".join(item_ids), np.concatenate(scores), np.concatenate(groups))


def _frame(lists: _Lists, tone_names: pl.Series) -> pl.DataFrame:
    lengths = np.array(lists.lengths, np.int64)
    owners = np.repeat(np.arange(len(lengths)), lengths)
    positions = np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners] + 1
    return pl.DataFrame(
        {
            "focal_id": pl.Series(lists.focal_ids, dtype=pl.String).gather(owners),
            "position": positions.astype(np.int16),
            "item_id": pl.Series([lists.item_ids]).str.split("\0")[0].head(len(owners)),
            "score": lists.scores,
            "skin_tone": tone_names.gather(lists.groups.astype(np.int64)),
        }
    )
