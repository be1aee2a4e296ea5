"""The catalogs that are published in Redis."""

from pathlib import Path

from retrieval.cluster.registry import JOB_TIMEOUT, Registry
from retrieval.cluster.retriever import ClusterRetriever
from retrieval.data_folder import Release
from retrieval.errors import Unavailable
from retrieval.search import Retriever
from service.settings import Settings
from service.stores import journals
from service.stores.base import open_redis_store


class VectorSets:
    def __init__(self, data: Path, settings: Settings, serving: bool) -> None:
        """Where a service would give a degraded list, a command waits for the shard, and fails without it."""
        write_timeout = settings.write_timeout_ms / 1000 if serving else JOB_TIMEOUT
        self.store = open_redis_store(data, settings, write_timeout)
        self._timeout = settings.search_timeout_ms / 1000 if serving else JOB_TIMEOUT
        self._strict, self._registry = not serving, Registry(self.store.nodes)

    def current(self) -> Release:
        return self._registry.current().release

    def open(self, release: Release) -> Retriever:
        manifest = next((one for one in self._registry.read().catalogs if one.release == release), None)
        if manifest is None:
            raise Unavailable(f"the catalog {release.snapshot} has just been withdrawn; try again")
        retriever = ClusterRetriever(self.store.nodes, manifest, self._timeout, self._strict)
        retriever.apply(journals.changes_after(self.store, retriever.applied))
        return retriever
