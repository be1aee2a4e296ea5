"""Puts an engine together from the published catalog and the store."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import faiss
from threadpoolctl import threadpool_limits

from evenrank.catalog.data_folder import DataFolder, Release
from evenrank.catalog.protocol import Catalog
from evenrank.engine.live_changes import open_catalog
from evenrank.engine.model_store import read_model
from evenrank.engine.pipeline import Engine
from evenrank.engine.settings import Settings
from evenrank.engine.shared_counts import stored_counts
from evenrank.storage import journals
from evenrank.storage.contract import Store
from evenrank.storage.open_store import open_store
lazy from evenrank.engine.redis_catalogs import VectorSets  # Redis's client is slow to import


class Catalogs(Protocol):
    """Where catalogs are published."""

    def current(self) -> Release: ...

    def open(self, release: Release) -> Catalog:
        """With the live changes so far."""


@dataclass
class _Snapshots:
    folder: DataFolder
    store: Store

    def current(self) -> Release:
        return self.folder.current()

    def open(self, release: Release) -> Catalog:
        return open_catalog(self.folder, release, self.store)


def open_catalogs(data: Path, settings: Settings, serving: bool = False) -> tuple[Catalogs, Store]:
    if settings.retrieval == "faiss":
        (folder := DataFolder(data)).current()  # a mistyped folder does not get an empty store
        store = open_store(data, settings)
        return _Snapshots(folder, store), store
    catalogs = VectorSets(data, settings, serving)
    return catalogs, catalogs.store


def marked_in_use(data: Path, settings: Settings) -> AbstractContextManager[None]:
    """Keeps `migrate` from moving the folder's store meanwhile."""
    writable = settings.retrieval == "faiss" and os.access(data, os.W_OK)
    return DataFolder(data).in_use() if writable else nullcontext()


def use_one_thread() -> None:
    """For evenrank's own processes. A request is too short to share between threads; workers use more cores."""
    faiss.omp_set_num_threads(1)
    threadpool_limits(1)


@contextmanager
def opened(data: Path, settings: Settings) -> Iterator[tuple[Engine, Store]]:
    """The engine as a worker starting now would have it, and its store."""
    catalogs, store = open_catalogs(data, settings)
    with closing(store):
        control = journals.read_control(store)
        exposure = stored_counts(store, settings.exposure_half_life_hours).exposure
        catalog = catalogs.open(catalogs.current())
        engine = Engine(catalog, settings, read_model(store, control.model), exposure)
        engine.running = tuple(name for name in engine.running if name not in control.stopped)
        yield engine, store
