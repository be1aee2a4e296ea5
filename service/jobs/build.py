"""Builds a catalog from the user's file, and publishes it whole or not at all."""

from contextlib import closing
from pathlib import Path

import numpy as np
from filelock import Timeout
from msgspec.structs import replace

from retrieval.changes import WHOLE, Change
from retrieval.cluster.registry import JOB_TIMEOUT
from retrieval.data_folder import DataFolder, Release
from retrieval.errors import InputError
from retrieval.keys import keys_of
from retrieval.local import LocalRetriever
from retrieval.reading import CatalogFile
from retrieval.snapshot import index_snapshot, load_snapshot, stored_keys, write_snapshot
from service.jobs.load import load_catalog, roll_back_catalog
from service.jobs.settling import Built, refuse_if_cut_short, refuse_if_unfit, settle
from service.live_changes import apply_changes
from service.settings import Settings
from service.stores.base import open_store
from service.stores.journals import pending_changes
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
            return load_catalog(source, store, settings, force, prefer_file, partitions)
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
    with lock, folder.draft("build") as draft:
        last = next(reversed(folder.releases()), Release("", 0))
        # Read first, so that --prefer-file never undoes a change made while the build runs.
        with closing(open_store(data, settings)) as store:
            changes = list(pending_changes(store, replace(last, folded=0)))
        geometry = write_snapshot(draft, source.tones, source.batches(), source.rows)
        if not force:
            refuse_if_cut_short(_share_lost(folder.folder_of(last), draft, changes))
        index_snapshot(draft)
        retriever = LocalRetriever(load_snapshot(draft))
        attributes = list(retriever.attribute_names)  # the file's own
        release = Release(draft.name, retriever.size, last.replaced)
        settled = settle(changes, retriever, retriever.item, release, prefer_file)
        apply_changes(retriever, settled.changes)
        refuse_if_unfit(retriever, settings)
        with folder.lock():
            folder.publish([*folder.releases(), settled.release], draft)
    return Built(settled.release, retriever.dimensions, geometry.counts.tolist(), attributes, settled.live)


def _share_lost(snapshot: Path, draft: Path, changes: list[Change]) -> float:
    try:
        published = stored_keys(snapshot)
    except InputError:  # nothing is published yet, or what is needs replacing
        return 0.0
    # A fold publishes the items that were added live, but no file removes those.
    added_or_deleted = keys_of(change.item_id for change in changes if change.field == WHOLE)
    from_files = published[np.isin(published, added_or_deleted, invert=True)]
    lost = np.isin(from_files, stored_keys(draft), invert=True)
    return float(lost.mean()) if len(lost) else 0.0


def roll_back(data: Path, settings: Settings) -> Release:
    if settings.retrieval == "faiss":
        return DataFolder(data).roll_back()
    with closing(open_redis(settings.redis_url, JOB_TIMEOUT)) as store:
        return roll_back_catalog(store)
