"""Writes every item's list, as the service would give it to a shopper it does not know."""

import multiprocessing
import os
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from tqdm import tqdm

from retrieval.writing import write_table
from service.engine import Engine
from service.jobs.slates import slates_of
from service.queries import Options

CHUNK = 1_000  # lists, for one process at a time
_job: tuple[Engine, Options, float]  # set before the fork, so that the processes share the engine's memory


class _Lists(NamedTuple):
    focal_ids: list[str]
    lengths: list[int]
    item_ids: str  # joined by NUL, which is far quicker to pass between processes
    scores: NDArray[np.float64]
    groups: NDArray[np.int8]


def export(engine: Engine, out: Path, options: Options, spreadsheet_safe: bool) -> int:
    """Returns the number of rows. The caller has limited FAISS to one thread, or it would hang after the fork."""
    global _job
    _job = engine, options, time.time()
    _lists(next(_chunks(engine), [])[:1])  # load the compiled code once, for all processes
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    names = pl.Series([*engine.retriever.tones.names, None], dtype=pl.String)
    with (
        ProcessPoolExecutor(cores, multiprocessing.get_context("fork")) as pool,
        tqdm(total=engine.retriever.size, desc="Exporting", unit=" lists") as progress,
    ):
        pending: deque[Future[_Lists]] = deque([pool.submit(_lists, [])])  # gives even no rows a header

        def finished(leave: int) -> Iterator[pl.DataFrame]:
            while len(pending) > leave:
                lists = pending.popleft().result()
                progress.update(len(lists.focal_ids))
                yield _frame(lists, names)

        def frames() -> Iterator[pl.DataFrame]:
            for chunk in _chunks(engine):
                pending.append(pool.submit(_lists, chunk))
                yield from finished(leave=4 * cores)  # so that memory does not grow if the disk is slow
            yield from finished(leave=0)

        return write_table(out, frames(), spreadsheet_safe)


def _chunks(engine: Engine) -> Iterator[list[str]]:
    for catalog, rows in engine.retriever.scan():
        for start in range(0, len(rows), CHUNK):
            yield catalog.ids.texts(rows[start : start + CHUNK])


def _lists(focal_ids: list[str]) -> _Lists:
    engine, options, now = _job
    found, lengths, item_ids, scores, groups = [], [], [], [np.empty(0)], [np.empty(0, np.int8)]
    for slate in slates_of(engine, focal_ids, options.chosen(), now):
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
