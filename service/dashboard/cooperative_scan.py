"""Long reads of the catalog, which must neither hold up lists nor see half of a change.

A local catalog is changed on the event loop. So a job runs in a thread only while the loop stands still
for it, and lets the loop go on every few milliseconds. The jobs themselves stay plain functions.
"""

import asyncio
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from math import inf
from time import monotonic
from typing import TypeVar

from evenrank.catalog.keys import ABSENT, Keys, Rows
from evenrank.catalog.protocol import Catalog
from evenrank.catalog.table import ItemTable
from evenrank.service.http.errors import Refusal

TURN_SECONDS = 0.002
SLICE_ROWS = 2048
MAX_JOBS = 16  # running or waiting
Thing = TypeVar("Thing")
Slices = Iterator[tuple[ItemTable, Rows]]

_threads = ThreadPoolExecutor(4, "catalog-read")  # not the loop's own, which a remote catalog's lists use
_places = threading.Semaphore(MAX_JOBS)


class Turns:
    def __init__(self, catalog: Catalog, seconds: float) -> None:
        self.catalog = catalog
        self.cut_short = False  # whether time ran out
        self._loop, self._deadline = asyncio.get_running_loop(), monotonic() + seconds
        self._over, self._since = threading.Event(), 0.0

    def over(self, things: Iterable[Thing], seconds: float = inf) -> Iterator[Thing]:
        """The same things, with pauses between them, until the job's time or `seconds` run out."""
        deadline = min(self._deadline, monotonic() + seconds)
        for thing in things:
            yield thing
            now = monotonic()
            if now > deadline:
                self.cut_short = True
                return
            if now - self._since > TURN_SECONDS:
                self._over.set()
                self._take()

    def scan(self, size: int = SLICE_ROWS) -> Slices:
        return self.over(
            _living(table, rows[start : start + size])
            for table, rows in self.catalog.scan()
            for start in range(0, len(rows), size)
        )

    def gather(self, keys: Keys) -> Slices:
        """The items of those keys that still exist, in the same order."""
        return self.over(
            _living(*self.catalog.gather(keys[start : start + SLICE_ROWS]))
            for start in range(0, len(keys), SLICE_ROWS)
        )

    def run(self, job: Callable[[Turns], Thing]) -> Thing:
        try:
            self._take()
            return job(self)
        finally:
            self._over.set()

    def _take(self) -> None:
        if self.catalog.remote:
            return
        granted = threading.Event()
        over = self._over = threading.Event()

        def stand_still() -> None:
            granted.set()
            over.wait()

        self._loop.call_soon_threadsafe(stand_still)
        if not granted.wait(30):  # the loop has stopped, and this thread would keep the process alive
            raise Refusal(503, "the service is busy; try again shortly")
        self._since = monotonic()


async def in_turns[Thing](catalog: Catalog, job: Callable[[Turns], Thing], seconds: float = 5) -> Thing:
    if not _places.acquire(blocking=False):
        raise Refusal(503, "too many searches are under way; try again shortly")
    try:
        return await asyncio.wrap_future(_threads.submit(Turns(catalog, seconds).run, job))
    finally:
        _places.release()


def _living(table: ItemTable, rows: Rows) -> tuple[ItemTable, Rows]:
    rows = rows[rows != ABSENT]
    return table, rows[table.alive.array[rows]]
