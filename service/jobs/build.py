"""Builds a catalog from the user's file, and publishes it whole or not at all."""

from contextlib import closing
from pathlib import Path

import numpy as np
from filelock import Timeout

from retrieval.changes import WHOLE
from retrieval.cluster.registry import JOB_TIMEOUT
from retrieval.data_folder import DataFolder, Release
from retrieval.errors import InputError
from retrieval.keys import keys_of
from retrieval.local import LocalRetriever
from retrieval.reading import CatalogFile
from retrieval.snapshot import index_snapshot, load_snapshot, stored_keys, write_snapshot
from service.engine import Engine
from service.jobs.load import load_catalog, roll_back_catalog
from service.jobs.settling import Built, refuse_if_cut_short, settle_live_changes
from service.opening import apply_changes
from service.settings import Settings
from service.stores.base import Store, open_store, read_all
from service.stores.journals import ITEMS, pending_changes
from service.stores.redis import open_redis


def build(
    source: CatalogFile,
    data: Path,
    settings: Settings,
    force: bool = False,
    prefer_file: bool = False,
    partitions: int | None = None,
) -> Built:
    if settings.retrieval == "redis":
        with closing(open_redis(settings.redis_url, JOB_TIMEOUT)) as store:
            return load_catalog(source, store, force, prefer_file, partitions)
    if partitions:
        raise InputError("--partitions has no effect on a snapshot; drop it, or set EVENRANK_RETRIEVAL=redis")
    return _build_snapshot(source, data, settings, force, prefer_file)


def _build_snapshot(
    source: CatalogFile, data: Path, settings: Settings, force: bool, prefer_file: bool
) -> Built:
    folder = DataFolder(data)
    data.mkdir(parents=True, exist_ok=True)
    try:
        lock = folder.lock("build").acquire(blocking=False)
    except Timeout:
        raise InputError(f"another build is running in {data}; wait for it to end") from None
    with lock, closing(open_store(data, settings)) as store, folder.draft("build") as draft:
        last = next(reversed(folder.releases()), Release("", 0))
        geometry = write_snapshot(draft, source.tones, source.batches(), source.rows)
        release = Release(draft.name, int(geometry.counts.sum()), last.replaced)
        if not force:
            refuse_if_cut_short(_share_lost(folder, last, draft, store))
        index_snapshot(draft)
        retriever = LocalRetriever(load_snapshot(draft))
        release, live = settle_live_changes(store, retriever, retriever.item, release, prefer_file)
        built = Built(
            release, retriever.dimensions, geometry.counts.tolist(), list(retriever.attribute_names), live
        )
        apply_changes(retriever, list(pending_changes(store, release)))
        Engine(
            retriever, settings
        )  # a catalog that workers with these settings would refuse is not published
        with folder.lock():
            folder.publish([*folder.releases(), release], draft)
    return built


def _share_lost(folder: DataFolder, last: Release, draft: Path, store: Store) -> float:
    try:
        published = stored_keys(folder.folder_of(last))
    except InputError:  # nothing is published yet, or what is needs replacing
        return 0.0
    # A fold publishes the items that were added live, but no file removes those.
    added = keys_of(
        entry.key.partition("\0")[0] for entry in read_all(store, ITEMS) if entry.key.endswith(f"\0{WHOLE}")
    )
    lost = np.isin(published[np.isin(published, added, invert=True)], stored_keys(draft), invert=True)
    return float(lost.mean()) if len(lost) else 0.0


def roll_back(data: Path, settings: Settings) -> Release:
    if settings.retrieval == "faiss":
        return DataFolder(data).roll_back()
    with closing(open_redis(settings.redis_url, JOB_TIMEOUT)) as store:
        return roll_back_catalog(store)
