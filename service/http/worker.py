"""One worker process's state, and the background work that keeps it current."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from evenrank.catalog.data_folder import DataFolder, Release
from evenrank.catalog.protocol import Catalog
from evenrank.engine.live_changes import apply_changes
from evenrank.engine.load_engine import open_catalogs
from evenrank.engine.model import Model
from evenrank.engine.model_store import read_model
from evenrank.engine.pipeline import Engine
from evenrank.engine.queries import Query
from evenrank.engine.settings import Settings
from evenrank.engine.shared_counts import COUNTS_AT_ONCE, squash_counts, stored_counts
from evenrank.errors import InputError, Unavailable
from evenrank.logs import get_logger
from evenrank.service.http.background import Job, repeating
from evenrank.service.http.folding import fold_in_background
from evenrank.service.http.group_commit import GroupCommit
from evenrank.service.http.list_queue import ListQueue
from evenrank.service.http.memory import release_memory
from evenrank.service.http.metrics import Metrics
from evenrank.service.http.recorder import Recorder
from evenrank.service.http.shared_rows import SharedRows
from evenrank.service.http.store_access import Result, StoreAccess
from evenrank.storage import journals
from evenrank.storage.build_history import BuildHistory
from evenrank.storage.contract import COUNTS, ITEMS, Entry
from evenrank.storage.records import UserState

TICK = 0.2  # seconds between looks at the store and at what is published
log = get_logger(__name__)


class Worker:
    def __init__(self, data: Path, settings: Settings, metric_rows: SharedRows, simulation: bool) -> None:
        self.simulation = simulation
        self.now: Callable[[], float] = time.time  # simulated traffic brings its own clock
        self.settings, self.folder, self.metrics = settings, DataFolder(data), Metrics(metric_rows)
        self._catalogs, self.store = open_catalogs(data, settings, serving=True)
        self.release = self._catalogs.current()
        self.access = StoreAccess(self.store, settings)
        self.events = GroupCommit(self.access)
        self.counts = stored_counts(self.store, settings.exposure_half_life_hours)
        self.recorder = Recorder(self.access, self.counts, self.metrics)
        self.lists = ListQueue(
            lambda: (self.engine, self.now()), self.access, self.recorder, settings.max_wait_ms
        )
        self.control = journals.read_control(self.store)
        self._catching_up = asyncio.Lock()
        self._refused: tuple[Release | None, float] = None, 0.0
        self._history = BuildHistory(self.store)
        self._build = self._history.in_force(self.release)  # whose replacements the catalog was opened with
        self._outdated = False
        self._adopt(self._open(self.release), read_model(self.store, self.control.model))
        self._warm_up()

    @property
    def degraded(self) -> bool:
        return self.access.down or self.recorder.failing

    async def using_catalog(self, call: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.to_thread(call, *arguments) if self.engine.catalog.remote else call(*arguments)

    def _open(self, release: Release) -> Engine:
        return Engine(self._catalogs.open(release), self.settings, exposure=self.counts.exposure)

    def _adopt(self, engine: Engine, model: Model | None) -> None:
        self.engine, engine.model = engine, model
        engine.running = tuple(
            e.name for e in self.settings.experiments if e.name not in self.control.stopped
        )

    def reconfigure(self, settings: Settings) -> None:
        self.settings = settings
        self._adopt(self.engine.with_settings(settings, self.counts.exposure), self.engine.model)

    def _warm_up(self) -> None:
        """Compile every stage before the first request."""
        catalog, key = self.engine.catalog, np.ones(1, np.int64)
        self.engine.source.warm_up()
        trial = Engine(catalog, Settings(), Model.untrained(), source=self.engine.source)
        trial.exposure.add("", key, 0.0)
        query = Query(embedding=[1.0] * catalog.dimensions, policy="discovery")
        self.metrics.compile(trial.related(query, 0.0, UserState(key, key)))
        catalog.item("")

    async def _news(self, topic: str, after: int, at_once: int) -> AsyncIterator[list[Entry]]:
        """A journal's entries, a few at a time, with requests served in between."""
        while entries := await self.access.glance(self.store.read, topic, after, at_once):
            yield entries
            if len(entries) < at_once:
                return
            after = entries[-1].sequence
            await asyncio.sleep(0)

    async def _apply_changes(self, catalog: Catalog) -> None:
        async for entries in self._news(ITEMS, catalog.applied, journals.CHANGES_AT_ONCE):
            await self.using_catalog(apply_changes, catalog, list(journals.as_changes(entries)))

    async def catch_up(self) -> None:
        """Take in every item change that the store holds."""
        async with self._catching_up:
            await self._apply_changes(self.engine.catalog)

    async def follow_control(self) -> None:
        self.control = await self.access.glance(journals.read_control, self.store)
        model = self.engine.model
        if self.control.model != (model.name if model else ""):
            model = await self.access.read(read_model, self.store, self.control.model)
            log.info("model_loaded", model=self.control.model)
        self._adopt(self.engine, model)

    async def flush(self) -> None:
        await self._log_lists()
        await self._share_counts()

    async def _log_lists(self) -> None:
        await asyncio.shield(self.recorder.write_lists())  # cut short, it could write a list twice

    async def _share_counts(self) -> None:
        await asyncio.shield(self.recorder.write_counts(self.now()))

    async def _follow_store(self) -> None:
        await self.access.glance(self.store.verify)
        if (catalog := self.engine.catalog).remote:
            async with self._catching_up:
                await self.access.read(catalog.refresh)
        await self.catch_up()
        await self.follow_control()
        await self._follow_builds()
        async for entries in self._news(COUNTS, self.counts.position, COUNTS_AT_ONCE):
            self.counts.take_in(entries)

    async def _follow_builds(self) -> None:
        """Another replica's build or rollback changes which live changes hold on this one's snapshot too."""
        release, opened_with = self.release, self._build
        build = await self.access.glance(self._history.in_force, release)
        if (release, opened_with) == (self.release, self._build):
            self._outdated = build != opened_with and not self.engine.catalog.remote

    async def _follow_catalog(self) -> None:
        release = await self.using_catalog(self._catalogs.current)
        refused, retry_at = self._refused
        if (
            (release == self.release and not self._outdated)
            or self.access.down
            or (release == refused and time.monotonic() < retry_at)
        ):
            return
        try:
            build = await asyncio.to_thread(self._history.in_force, release)
            engine = await asyncio.to_thread(self._open, release)
        except InputError as error:
            self._refused = release, time.monotonic() + 60
            log.error("snapshot_refused", snapshot=release.snapshot, cause=str(error))
            return
        async with self._catching_up:
            await self._apply_changes(engine.catalog)  # those acknowledged while it loaded
            self.release, self._build, self._outdated = release, build, False
            self._adopt(engine, self.engine.model)
        log.info("snapshot_loaded", snapshot=release.snapshot, items=engine.catalog.size)

    async def _fold(self) -> None:
        if self.engine.catalog.drift >= 1 and self.engine.catalog.size and not self.degraded:
            await fold_in_background(self.folder, self.release.snapshot, self.settings)

    async def _squash(self) -> None:
        if self.counts.squash_due():
            await asyncio.to_thread(squash_counts, self.store, self.settings.exposure_half_life_hours)
            await release_memory()

    async def _expire(self) -> None:
        if days := self.settings.retention_days:
            await asyncio.to_thread(self.store.expire, time.time() - days * 86_400)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        pauses: dict[Job, float] = {
            self._follow_store: TICK,
            self._follow_catalog: TICK,
            self._log_lists: TICK / 5,  # a small batch is written between two requests
            self._share_counts: TICK,
            self._fold: 1,
            self._squash: 5,
            release_memory: 30,
            self._expire: 3600,
        }
        log.info("ready", snapshot=self.release.snapshot, items=self.engine.catalog.size)
        try:
            async with repeating(pauses, self.lists.lull):
                yield
        finally:
            await self.flush()
            self.access.close()
            with suppress(Unavailable):
                self.store.close()
            log.info("stopped")
