"""Long reads of the catalog, in short steps between which the worker serves other requests.

A local catalog is changed on the event loop, and each step runs there without a break, so no step sees half of
a change. A remote catalog's steps wait on the network, so they run in threads.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from math import inf
from time import monotonic

from evenrank.catalog.keys import ABSENT, Keys, Rows
from evenrank.catalog.protocol import Catalog
from evenrank.catalog.table import ItemTable
from evenrank.service.http.errors import Refusal

BUSY_SECONDS = 0.002  # after this long on the event loop, a scan lets other requests run
SLICE_ROWS = 2048
MAX_SCANS = 16
type Slices = AsyncIterator[tuple[ItemTable, Rows]]

_threads = ThreadPoolExecutor(4, "catalog-read")  # lists from a remote catalog need the loop's default pool
_free_scans = threading.Semaphore(MAX_SCANS)


class Scan:
    def __init__(self, catalog: Catalog, seconds: float) -> None:
        self.catalog = catalog
        self.timed_out = False
        self._deadline, self._pause_at = monotonic() + seconds, -inf

    async def step[Result](self, read: Callable[..., Result], *arguments: object) -> Result:
        """Makes one short read. A local catalog stays as it was read until the caller's next `await`."""
        loop = asyncio.get_running_loop()
        if self.catalog.remote:
            return await loop.run_in_executor(_threads, read, *arguments)
        if monotonic() > self._pause_at:
            async with _pause_lock(loop):
                await asyncio.sleep(0)
            self._pause_at = monotonic() + BUSY_SECONDS
        return read(*arguments)

    async def each[Part](self, parts: Iterable[Part], seconds: float = inf) -> AsyncIterator[Part]:
        """Reads one part in each step, and stops early when `seconds` or the scan's own time run out."""
        deadline, remaining = min(self._deadline, monotonic() + seconds), iter(parts)
        while (part := await self.step(next, remaining, None)) is not None:
            yield part
            if monotonic() > deadline:
                self.timed_out = True
                return

    def all_items(self, size: int = SLICE_ROWS, seconds: float = inf) -> Slices:
        slices = (
            _existing(table, rows[start : start + size])
            for table, rows in self.catalog.scan()
            for start in range(0, len(rows), size)
        )
        return self.each(slices, seconds)

    def items(self, keys: Keys, size: int = SLICE_ROWS) -> Slices:
        """The items with those keys that still exist, in the same order."""
        starts = range(0, len(keys), size)
        return self.each(_existing(*self.catalog.gather(keys[start : start + size])) for start in starts)


@contextmanager
def scanning(catalog: Catalog, seconds: float = 5) -> Iterator[Scan]:
    if not _free_scans.acquire(blocking=False):
        raise Refusal(503, "too many searches are under way; try again shortly")
    try:
        yield Scan(catalog, seconds)
    finally:
        _free_scans.release()


@lru_cache(maxsize=1)
def _pause_lock(_loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
    """Paused scans resume one at a time, so that many of them delay a request no more than one does."""
    return asyncio.Lock()


def _existing(table: ItemTable, rows: Rows) -> tuple[ItemTable, Rows]:
    rows = rows[rows != ABSENT]
    return table, rows[table.alive.array[rows]]
