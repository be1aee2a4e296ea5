"""Notes what was served, and writes it to the store in batches, off the request path."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Protocol

import numpy as np

from evenrank.catalog.keys import key_of
from evenrank.engine.exposure import FOCAL
from evenrank.engine.shared_counts import SharedCounts
from evenrank.engine.slate import Slate
from evenrank.engine.store_access import StoreAccess
from evenrank.logs import get_logger
from evenrank.storage.contract import COUNTS
from evenrank.storage.records import ListRecord

MAX_BUFFERED_ITEMS = 1_000_000  # about 100 MB, held while the store is down
BATCH = 1_000
log = get_logger(__name__)


class ListMetrics(Protocol):
    def list_served(self, slate: Slate, degraded: bool) -> None: ...

    def count(self, name: str) -> None: ...


class Recorder:
    def __init__(self, access: StoreAccess, counts: SharedCounts, metrics: ListMetrics | None) -> None:
        self._access, self._counts, self._metrics = access, counts, metrics
        self._lists: list[ListRecord] = []
        self._focal: list[int] = []
        self._buffered = 0
        self._sending: list[tuple[str, bytes]] = []  # counts that the store has not acknowledged
        self._lock = asyncio.Lock()
        self._failing_writes: set[str] = set()

    def note(self, slate: Slate, running: tuple[str, ...], degraded: bool) -> None:
        if self._metrics:
            self._metrics.list_served(slate, degraded)
        self._counts.count(slate.arm.name, slate.keys, slate.at)
        if slate.query.item_id is not None:
            self._focal.append(key_of(slate.query.item_id))
        if slate.query.user_id is None or not slate.ids:
            return
        if self._buffered < MAX_BUFFERED_ITEMS:
            self._lists.append(slate.record(slate.query.user_id, running))
            self._buffered += len(slate.ids)
        elif self._metrics:
            self._metrics.count("lists_unlogged")

    @property
    def failing(self) -> bool:
        return bool(self._failing_writes)

    async def write_lists(self) -> None:
        """While the store is down, the lists stay in memory."""
        async with self._writing("lists"):
            for _ in range(0, len(self._lists), BATCH):
                batch = self._lists[:BATCH]
                await self._access.write(self._access.store.add_lists, batch, deadline=False)
                del self._lists[: len(batch)]
                self._buffered -= sum(len(record.item_ids) for record in batch)

    async def write_counts(self, now: float) -> None:
        """A write that failed may have taken effect, so it is repeated with the same keys."""
        async with self._writing("counts"):
            if self._focal:
                self._counts.count(FOCAL, np.array(self._focal), now)
                self._focal.clear()
            self._counts.add_up()
            await self._send_counts()
            self._sending = self._counts.outgoing(now)
            await self._send_counts()

    async def _send_counts(self) -> None:
        if self._sending:
            append_once = partial(self._access.store.append, once=True)
            await self._access.write(append_once, COUNTS, self._sending, deadline=False)
            self._sending = []

    @asynccontextmanager
    async def _writing(self, what: str) -> AsyncIterator[None]:
        async with self._lock:
            try:
                yield
            except Exception as error:
                if what not in self._failing_writes:
                    log.error(f"{what}_not_logged", waiting=len(self._lists), cause=repr(error))
                self._failing_writes.add(what)
            else:
                self._failing_writes.discard(what)
