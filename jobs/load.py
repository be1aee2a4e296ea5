"""Builds the catalog in Redis: loads it beside the published one, then switches in one step."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from evenrank.catalog.data_folder import DataFolder, Release
from evenrank.catalog.reading import CatalogFile
from evenrank.engine.live_changes import known_attributes, open_catalog, unrecorded_file
from evenrank.engine.settings import Settings
from evenrank.errors import Unavailable
from evenrank.jobs.build_checks import refuse_if_unfit
from evenrank.jobs.reconcile import NO_RELEASE, BuildOptions, Built, PublishedItems, Reconciler
from evenrank.retrieval.vector_sets.catalog import RedisCatalog
from evenrank.retrieval.vector_sets.layout import Manifest
from evenrank.retrieval.vector_sets.loading import Loaded, load, restore_state
from evenrank.retrieval.vector_sets.registry import JOB_TIMEOUT, Registry
from evenrank.storage import journals
from evenrank.storage.build_history import BuildHistory
from evenrank.storage.redis.nodes import Nodes
from evenrank.storage.redis.server_store import ServerStore


def load_catalog(
    source: CatalogFile, store: ServerStore, settings: Settings, options: BuildOptions, partitions: int | None
) -> Built:
    with _locked_registry(store) as registry:
        published = registry.read().catalogs
        last = published[-1].release if published else NO_RELEASE
        reconciler = Reconciler(source, store, options, partial(_published_items, store.nodes, published))
        load_file = partial(load, registry, source.tones, reconciler.batches, source.rows, partitions)
        loaded = load_file()
        reconciler.refuse_if_damaged(last)
        reconciled = reconciler.reconcile(last)
        if loaded.draft.build not in (None, reconciled.build):  # an earlier run put other changes on top
            registry.drop_draft()
            loaded = load_file()

        manifest = _manifest(loaded, build=reconciled.build, built=reconciled.time)
        catalog = _strict_catalog(store.nodes, manifest)
        registry.update(draft=replace(loaded.draft, build=reconciled.build))
        catalog.apply(reconciled.changes, through=reconciled.through)
        reconciler.publish(reconciled, catalog, settings, partial(registry.publish, manifest))
    counts, attributes = loaded.geometry.counts.tolist(), list(loaded.kinds)
    return Built(manifest.release, manifest.dimensions, counts, attributes, reconciled.live, loaded.resumed)


def move_catalog(
    folder: DataFolder, release: Release, store: ServerStore, settings: Settings, partitions: int | None
) -> Release:
    """Publishes a snapshot with its live changes, which the store holds by now. None of them is replaced."""
    with _locked_registry(store) as registry:
        history, local = BuildHistory(store), open_catalog(folder, release, store)
        digest = unrecorded_file(folder, release, store)
        build = history.save_first(digest) if digest else history.in_force(release)
        table = local.table
        loaded = load(registry, table.tones, table.batches, local.size, partitions)
        registry.update(draft=replace(loaded.draft, build=release.snapshot))  # no build may resume from it
        restore_state(store.nodes, loaded, table, local.applied)
        manifest = _manifest(loaded, build=build, built=release.built, replaced=release.replaced)
        refuse_if_unfit(_strict_catalog(store.nodes, manifest), settings)
        registry.publish(manifest)
        history.commit(build)
    return manifest.release


def roll_back_catalog(store: ServerStore) -> Release:
    registry = Registry(store.nodes)
    registry.current()
    with registry.lock():
        manifests = registry.read().catalogs
        earlier = BuildHistory(store).undo_last([manifest.release for manifest in manifests], "Redis")
        catalog = _strict_catalog(store.nodes, manifests[-2])
        catalog.apply(journals.changes_after(store, catalog.applied))
        registry.withdraw()
    return earlier[-1]


@contextmanager
def _locked_registry(store: ServerStore) -> Iterator[Registry]:
    registry = Registry(store.nodes)
    with registry.lock():
        try:
            yield registry
        except Unavailable as error:
            raise Unavailable(f"{error}; run the same command again to go on from where it stopped") from None


def _manifest(loaded: Loaded, build: str, built: float, replaced: int = 0) -> Manifest:
    layout, geometry = loaded.draft.layout, loaded.geometry
    release = Release(layout.name, int(geometry.counts.sum()), replaced, build=build, built=built)
    directions = geometry.tone_directions().tolist()
    return Manifest(layout, release, geometry.sums.shape[1], geometry.random_cosine(), directions)


def _strict_catalog(nodes: Nodes, manifest: Manifest) -> RedisCatalog:
    return RedisCatalog(nodes, manifest, JOB_TIMEOUT, strict=True)


def _published_items(nodes: Nodes, published: tuple[Manifest, ...], _: Release) -> PublishedItems | None:
    if not published or [None] in nodes.read([part.get([]) for part in published[-1].layout.partitions()]):
        return None  # nothing is published yet, or what is needs replacing
    catalog = _strict_catalog(nodes, published[-1])
    batches = (batch for table, _ in catalog.scan() for batch in table.batches())
    # Vector sets take every change in place.
    return PublishedItems(catalog.tones, batches, known_attributes(catalog), math.inf)
