"""An engine that follows the store and what is published, and logs the lists that it makes.

A worker of the service and a shop that is open in Python each run one, on an event loop.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from evenrank.catalog.data_folder import Release
from evenrank.catalog.keys import keys_of
from evenrank.catalog.protocol import Catalog
from evenrank.engine.background import Job, repeating
from evenrank.engine.events import Accepted, NewEvents, as_event
from evenrank.engine.exposure import SAVES
from evenrank.engine.list_queue import ListQueue
from evenrank.engine.live_changes import apply_changes
from evenrank.engine.load_engine import open_catalogs
from evenrank.engine.model import Model
from evenrank.engine.model_store import read_model
from evenrank.engine.pipeline import Engine
from evenrank.engine.queries import Query
from evenrank.engine.recorder import ListMetrics, Recorder
from evenrank.engine.settings import Settings
from evenrank.engine.shared_counts import COUNTS_AT_ONCE, squash_counts, stored_counts
from evenrank.engine.slate import Slate
from evenrank.engine.store_access import StoreAccess
from evenrank.errors import InputError, Unavailable
from evenrank.logs import get_logger
from evenrank.storage import journals
from evenrank.storage.build_history import BuildHistory
from evenrank.storage.contract import COUNTS, ITEMS, Entry
from evenrank.storage.records import Event, UserState

POLL_SECONDS = 0.2  # between looks at the store and at what is published
log = get_logger(__name__)


class LiveEngine:
    def __init__(self, data: Path, settings: Settings, metrics: ListMetrics | None = None) -> None:
        self.settings = settings
        self.now: Callable[[], float] = time.time  # simulated traffic brings its own clock
        self._catalogs, self.store = open_catalogs(data, settings, serving=True)
        with ExitStack() as on_failure:
            on_failure.callback(self.store.close)
            self.release = self._catalogs.current()
            self.counts = stored_counts(self.store, settings.exposure_half_life_hours)
            self.control = journals.read_control(self.store)
            self._history = BuildHistory(self.store)
            self._build = self._history.in_force(self.release)  # the build that the catalog was opened under
            self._switch_to(self._open(self.release), read_model(self.store, self.control.model))
            self._warm_up()
            on_failure.pop_all()
        self.access = StoreAccess(self.store, settings)
        self.recorder = Recorder(self.access, self.counts, metrics)
        self.lists = ListQueue(
            lambda: (self.engine, self.now()), self.access, self.recorder, settings.max_wait_ms
        )
        self._catching_up, self._following_store, self._following_catalog = (asyncio.Lock() for _ in range(3))
        self._refused: tuple[Release | None, float] = None, 0.0  # one that would not open, and when to retry
        self._outdated = False  # whether the same release must be opened again

    @property
    def degraded(self) -> bool:
        return self.access.down or self.recorder.failing

    async def using_catalog[Result](self, call: Callable[..., Result], *arguments: Any) -> Result:
        """Calls to a remote catalog run in a thread, so that they do not block the event loop."""
        return await asyncio.to_thread(call, *arguments) if self.engine.catalog.remote else call(*arguments)

    async def add_events(self, body: NewEvents) -> Accepted:
        now = self.now()
        events = [as_event(sent, now) for sent in body.events]
        new = await self._store_events(events) if events else []
        if saved := [event.item_id for event in compress(events, new) if event.type == "save"]:
            self.counts.count(SAVES, keys_of(saved), now)
        return {"accepted": sum(new), "duplicates": len(new) - sum(new)}

    async def _store_events(self, events: list[Event]) -> list[bool]:
        return await self.access.write(self.store.add_events, events)

    async def erase_user(self, user_id: str) -> None:
        await self.access.write(self.store.erase, user_id, self.now())

    async def refresh(self) -> None:
        """Take in now what the background jobs would take in soon. They also report any failure."""
        with suppress(Unavailable, InputError):
            await self._follow_store()
            await self._follow_catalog()

    async def flush(self) -> None:
        await self._log_lists()
        await self._share_counts()

    def _open(self, release: Release) -> Engine:
        return Engine(self._catalogs.open(release), self.settings, exposure=self.counts.exposure)

    def _switch_to(self, engine: Engine, model: Model | None) -> None:
        self.engine, engine.model = engine, model
        names = (experiment.name for experiment in self.settings.experiments)
        engine.running = tuple(name for name in names if name not in self.control.stopped)

    def reconfigure(self, settings: Settings) -> None:
        self.settings = settings
        self._switch_to(self.engine.with_settings(settings, self.counts.exposure), self.engine.model)

    def _warm_up(self) -> Slate:
        """Compile every stage before the first request, by making a list that is not logged."""
        catalog, key = self.engine.catalog, np.ones(1, np.int64)
        self.engine.source.warm_up()
        trial = Engine(catalog, Settings(), Model.untrained(), source=self.engine.source)
        trial.exposure.add("", key, 0.0)
        query = Query(embedding=[1.0] * catalog.dimensions, policy="discovery")
        catalog.item("")
        return trial.related(query, 0.0, UserState(key, key))

    async def _entries_after(self, topic: str, after: int, at_once: int) -> AsyncIterator[list[Entry]]:
        """A journal's entries, a few at a time, with requests served in between."""
        while entries := await self.access.quick_read(self.store.read, topic, after, at_once):
            yield entries
            if len(entries) < at_once:
                return
            after = entries[-1].sequence
            await asyncio.sleep(0)

    async def _apply_changes(self, catalog: Catalog) -> None:
        async for entries in self._entries_after(ITEMS, catalog.applied, journals.CHANGES_AT_ONCE):
            await self.using_catalog(apply_changes, catalog, list(journals.as_changes(entries)))

    async def catch_up(self) -> None:
        """Take in every item change that the store holds."""
        async with self._catching_up:
            await self._apply_changes(self.engine.catalog)

    async def follow_control(self) -> None:
        self.control = await self.access.quick_read(journals.read_control, self.store)
        model = self.engine.model
        if self.control.model != (model.name if model else ""):
            model = await self.access.read(read_model, self.store, self.control.model)
            log.info("model_loaded", model=self.control.model)
        self._switch_to(self.engine, model)

    async def _log_lists(self) -> None:
        await asyncio.shield(self.recorder.write_lists())  # if cancelled, it could write a list twice

    async def _share_counts(self) -> None:
        await asyncio.shield(self.recorder.write_counts(self.now()))

    async def _follow_store(self) -> None:
        async with self._following_store:
            await self.access.quick_read(self.store.verify)
            if (catalog := self.engine.catalog).remote:
                async with self._catching_up:
                    await self.access.read(catalog.refresh)
            await self.catch_up()
            await self.follow_control()
            await self._follow_builds()
            async for entries in self._entries_after(COUNTS, self.counts.position, COUNTS_AT_ONCE):
                self.counts.take_in(entries)

    async def _follow_builds(self) -> None:
        """A build or rollback on another replica decides which live changes apply to this snapshot too."""
        release, opened_with = self.release, self._build
        build = await self.access.quick_read(self._history.in_force, release)
        if (release, opened_with) == (self.release, self._build):
            self._outdated = build != opened_with and not self.engine.catalog.remote

    async def _follow_catalog(self) -> None:
        async with self._following_catalog:
            await self._load_new_release()

    async def _load_new_release(self) -> None:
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
            await self._apply_changes(engine.catalog)  # the changes made while it loaded
            self.release, self._build, self._outdated = release, build, False
            self._switch_to(engine, self.engine.model)
        log.info("snapshot_loaded", snapshot=release.snapshot, items=engine.catalog.size)

    async def _squash_when_due(self) -> None:
        if self.counts.squash_due():
            await self._squash_counts()

    async def _squash_counts(self) -> None:
        await asyncio.to_thread(squash_counts, self.store, self.settings.exposure_half_life_hours)

    async def _expire(self) -> None:
        if days := self.settings.retention_days:
            await asyncio.to_thread(self.store.expire, time.time() - days * 86_400)

    def _background_jobs(self) -> dict[Job, float]:
        """With the pause after each run, in seconds."""
        return {
            self._follow_store: POLL_SECONDS,
            self._follow_catalog: POLL_SECONDS,
            self._log_lists: POLL_SECONDS / 5,  # often, so that each batch is small
            self._share_counts: POLL_SECONDS,
            self._squash_when_due: 5,
            self._expire: 3600,
        }

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Runs the background jobs. On leaving, it writes the last lists and closes the store."""
        try:
            async with repeating(self._background_jobs(), self.lists.wait_for_idle):
                yield
        finally:
            await self.flush()
            self.access.close()
            with suppress(Unavailable):
                self.store.close()
