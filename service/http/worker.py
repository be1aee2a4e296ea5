"""One worker process: a live engine, with the metrics and the upkeep that only a service has."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from evenrank.catalog.data_folder import DataFolder
from evenrank.engine.background import Job
from evenrank.engine.live_engine import LiveEngine
from evenrank.engine.rerank import Reranker
from evenrank.engine.settings import Settings
from evenrank.engine.slate import Slate
from evenrank.logs import get_logger
from evenrank.service.http.folding import fold_in_background
from evenrank.service.http.group_commit import GroupCommit
from evenrank.service.http.memory import release_memory
from evenrank.service.http.metrics import Metrics
from evenrank.service.http.shared_rows import SharedRows
from evenrank.storage.records import Event

log = get_logger(__name__)


class Worker(LiveEngine):
    def __init__(self, data: Path, settings: Settings, metric_rows: SharedRows, simulation: bool) -> None:
        self.folder, self.metrics, self.simulation = DataFolder(data), Metrics(metric_rows), simulation
        super().__init__(data, settings, self.metrics)
        self._group_commit = GroupCommit(self.access)

    @property
    def reranker(self) -> Reranker:
        return Reranker.of(self.engine)

    def _warm_up(self) -> Slate:
        self.metrics.compile(slate := super()._warm_up())
        return slate

    async def _store_events(self, events: list[Event]) -> list[bool]:
        return await self._group_commit.add_events(events)

    async def _squash_counts(self) -> None:
        await super()._squash_counts()
        await release_memory()

    async def _fold(self) -> None:
        if self.engine.catalog.drift >= 1 and self.engine.catalog.size and not self.degraded:
            await fold_in_background(self.folder, self.release.snapshot, self.settings)

    def _background_jobs(self) -> dict[Job, float]:
        return {**super()._background_jobs(), self._fold: 1, release_memory: 30}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        log.info("ready", snapshot=self.release.snapshot, items=self.engine.catalog.size)
        async with super().running():
            yield
        log.info("stopped")


class RerankWorker:
    """A worker of a service that has no catalog and no store, and only answers POST /rerank."""

    def __init__(self, reranker: Reranker, settings: Settings, metric_rows: SharedRows) -> None:
        self.reranker, self.settings, self.metrics = reranker, settings, Metrics(metric_rows)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self.reranker.warm_up()
        log.info("ready", tones=self.reranker.tones.names)
        yield
        log.info("stopped")
