"""Builds a snapshot from the user's file, and publishes it whole or not at all."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import Timeout
from msgspec.structs import replace

from retrieval.changes import WHOLE, outcome
from retrieval.data_folder import DataFolder, Release
from retrieval.errors import InputError
from retrieval.local import LocalRetriever
from retrieval.reading import CatalogFile
from retrieval.snapshot import index_snapshot, load_snapshot, stored_keys, write_snapshot
from service.settings import Settings
from service.stores import journals
from service.stores.base import Store, open_store


@dataclass
class Built:
    release: Release
    dimensions: int
    group_counts: list[int]
    attributes: list[str]
    live: dict[str, int]  # what became of the live changes: items, by a phrase that says so


def build(
    source: CatalogFile, data: Path, settings: Settings, force: bool = False, prefer_file: bool = False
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
        if not force and (lost := _share_lost(folder, last, draft)) > 0.5:
            raise InputError(
                f"this file would remove {lost:.0%} of the published items, so it may be cut short; "
                "if that is what you mean, add --force"
            )
        index_snapshot(draft)
        retriever = LocalRetriever(load_snapshot(draft))
        release, live = _settle_live_changes(store, retriever, release, prefer_file)
        with folder.lock():
            folder.publish([*folder.releases(), release], draft)
    return Built(
        release, retriever.dimensions, geometry.counts.tolist(), list(retriever.catalog.attributes), live
    )


def _share_lost(folder: DataFolder, last: Release, draft: Path) -> float:
    try:
        published = stored_keys(folder.folder_of(last))
    except InputError:  # nothing is published yet, or what is needs replacing
        return 0.0
    return float(np.isin(published, stored_keys(draft), invert=True).mean())


def _settle_live_changes(
    store: Store, retriever: LocalRetriever, release: Release, prefer_file: bool
) -> tuple[Release, dict[str, int]]:
    changes = list(journals.pending_changes(store, release))
    dropped = set()
    if prefer_file and changes:
        release = replace(release, replaced=max(release.replaced, changes[-1].sequence))
        dropped = {change.item_id for change in changes if not journals.outlasts_files(change)}
        changes = list(filter(journals.outlasts_files, changes))
    try:
        after = outcome(changes, retriever.item, retriever.tones, retriever.dimensions)
    except InputError as error:
        if not prefer_file:
            raise InputError(
                f"a live change does not fit this file: {error}; add --prefer-file to let the file win"
            ) from None
        return release, {
            "lose their live changes to the file, or keep a tone label that does not fit it": len(dropped)
        }
    deleted = {change.item_id for change in changes if change.field == WHOLE and change.value is None}
    in_file = {item_id for item_id in after if retriever.item(item_id)}
    present = {item_id for item_id, item in after.items() if item}
    live = {
        "keep their live changes on top of the file's rows": len(present & in_file),
        "were added live, and stay": len(present - in_file),
        "are in the file, but were deleted live and stay deleted": len(in_file - present),
        "were changed live, but are not in the file and so are gone": len(
            after.keys() - in_file - present - deleted
        ),
        "lose their live changes to the file": len(dropped),
    }
    return release, {phrase: count for phrase, count in live.items() if count}
