"""The catalogs that are published in Redis."""

from pathlib import Path

from evenrank.catalog.data_folder import Release
from evenrank.catalog.protocol import Catalog
from evenrank.engine.settings import Settings
from evenrank.errors import Unavailable
from evenrank.retrieval.vector_sets.catalog import RedisCatalog
from evenrank.retrieval.vector_sets.registry import JOB_TIMEOUT, Registry
from evenrank.storage import journals
from evenrank.storage.open_store import open_redis_store


class VectorSets:
    def __init__(self, data: Path, settings: Settings, serving: bool) -> None:
        """If a shard is slow or down, a service gives a degraded list, while a command waits and then fails."""
        write_timeout = settings.write_timeout_ms / 1000 if serving else JOB_TIMEOUT
        self.store = open_redis_store(data, settings, write_timeout)
        self._timeout = settings.search_timeout_ms / 1000 if serving else JOB_TIMEOUT
        self._strict, self._registry = not serving, Registry(self.store.nodes)

    def current(self) -> Release:
        return self._registry.current().release

    def open(self, release: Release) -> Catalog:
        manifest = next((one for one in self._registry.read().catalogs if one.release == release), None)
        if manifest is None:
            raise Unavailable(f"the catalog {release.snapshot} has just been withdrawn; try again")
        catalog = RedisCatalog(self.store.nodes, manifest, self._timeout, self._strict)
        catalog.apply(journals.changes_after(self.store, catalog.applied))
        return catalog
