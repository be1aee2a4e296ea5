"""Builds a catalog from the user's file, and publishes it whole or not at all."""

from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from filelock import Timeout

from evenrank.catalog.data_folder import DataFolder, Release
from evenrank.catalog.local import LocalCatalog
from evenrank.catalog.reading import CatalogFile
from evenrank.catalog.snapshot import load_snapshot, write_snapshot
from evenrank.engine.live_changes import apply_changes
from evenrank.engine.settings import Settings
from evenrank.errors import InputError
from evenrank.jobs.load import load_catalog, roll_back_catalog
from evenrank.jobs.reconcile import NO_RELEASE, BuildOptions, Built, PublishedItems, Reconciler
from evenrank.retrieval.snapshot_index import index_snapshot
from evenrank.retrieval.vector_sets.registry import JOB_TIMEOUT
from evenrank.storage.build_history import BuildHistory
from evenrank.storage.contract import Store
from evenrank.storage.open_store import open_redis_store, open_store


def build(
    source: CatalogFile,
    data: Path,
    settings: Settings,
    force: bool = False,
    prefer_file: bool = False,
    partitions: int | None = None,
    as_of: float | None = None,
) -> Built:
    """`as_of` is when the file was exported, in Unix time; by default, when it was last modified."""
    options = BuildOptions(source.modified if as_of is None else as_of, force, prefer_file)
    if settings.retrieval == "redis":
        if data:
            with suppress(OSError):  # the folder only records its store here, and a replica can do without
                data.mkdir(parents=True, exist_ok=True)
        with closing(open_redis_store(data, settings, JOB_TIMEOUT)) as shared:
            return load_catalog(source, shared, settings, options, partitions)
    if partitions:
        raise InputError("--partitions has no effect on a snapshot; drop it, or set EVENRANK_RETRIEVAL=redis")
    data.mkdir(parents=True, exist_ok=True)
    folder = DataFolder(data)
    try:
        lock = folder.lock("build").acquire(blocking=False)
    except Timeout:
        raise InputError(f"another build is running in {data}; wait for it to end") from None
    with lock, closing(open_store(data, settings, JOB_TIMEOUT)) as store:
        return _build_snapshot(source, folder, store, settings, options)


def _build_snapshot(
    source: CatalogFile, folder: DataFolder, store: Store, settings: Settings, options: BuildOptions
) -> Built:
    def last() -> Release:
        return next(reversed(folder.releases()), NO_RELEASE)

    reconciler = Reconciler(source, store, options, partial(_published_items, folder))
    with folder.draft("build") as draft:
        geometry = write_snapshot(draft, source.tones, reconciler.batches(), source.rows)
        reconciler.refuse_if_damaged(last())
        index_snapshot(draft)
        catalog = LocalCatalog(load_snapshot(draft))
        attributes, items = list(catalog.attribute_names), catalog.size  # the file's own
        with folder.lock():  # so that no rollback changes which file was the previous one
            reconciled = reconciler.reconcile(last())
            apply_changes(catalog, reconciled.changes)
            release = Release(draft.name, items, build=reconciled.build, built=reconciled.time)
            switch = partial(folder.publish, [*folder.releases(), release], draft)
            reconciler.publish(reconciled, catalog, settings, switch)
    return Built(release, catalog.dimensions, geometry.counts.tolist(), attributes, reconciled.live)


def _published_items(folder: DataFolder, release: Release) -> PublishedItems | None:
    try:
        table = load_snapshot(folder.folder_of(release)).table
    except InputError:  # nothing is published yet, or what is needs replacing
        return None
    return PublishedItems(table.tones, table.batches(), table.known_attributes(), release.folded)


def roll_back(data: Path, settings: Settings) -> Release:
    if settings.retrieval == "redis":
        with closing(open_redis_store(data, settings, JOB_TIMEOUT)) as shared:
            return roll_back_catalog(shared)
    (folder := DataFolder(data)).current()  # a mistyped folder does not get an empty store
    with closing(open_store(data, settings, JOB_TIMEOUT)) as store, folder.lock():
        earlier = BuildHistory(store).undo_last(folder.releases(), str(data))
        folder.publish(earlier)
    return earlier[-1]
