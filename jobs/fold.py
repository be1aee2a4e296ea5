"""Folds the live changes into a new snapshot. A worker runs this in a process of its own."""

import os
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

from filelock import Timeout
from msgspec.structs import replace

from evenrank.catalog.data_folder import DataFolder
from evenrank.catalog.snapshot import write_snapshot
from evenrank.engine.live_changes import PendingChanges, open_with, unrecorded_file
from evenrank.engine.settings import Settings
from evenrank.retrieval.snapshot_index import index_snapshot
from evenrank.storage.build_history import NO_BUILD, BuildHistory
from evenrank.storage.open_store import open_store


def fold(data: Path, settings: Settings, snapshot: str) -> None:
    """Does nothing if another fold is running, or if `snapshot` is no longer the published one."""
    folder = DataFolder(data)
    with (
        suppress(Timeout),
        folder.lock("fold").acquire(blocking=False),
        folder.draft("fold") as draft,
        closing(open_store(data, settings)) as store,
    ):
        release = folder.current()
        if release.snapshot != snapshot:
            return
        digest, pending = unrecorded_file(folder, release, store), PendingChanges(store, release)
        catalog = open_with(pending, folder, release, store)
        folded = replace(release, snapshot=draft.name, folded=catalog.applied, folded_under=pending.build)
        table = catalog.table
        known = table.known_attributes()
        write_snapshot(
            draft, table.tones, table.batches(), catalog.size, attributes=known, file_tones=table.file_tones
        )
        del catalog, table  # their pages need not stay mapped while the index is built
        index_snapshot(draft)
        with folder.lock():
            *earlier, current = folder.releases()
            if current != release:
                return
            history = BuildHistory(store)
            if digest and history.in_force(release) == NO_BUILD:
                first = history.save_first(digest)
                folder.publish([*earlier, replace(folded, build=first, folded_under=first)], draft)
                history.commit(first)
            else:
                folder.publish([*earlier, folded], draft)


def _exit_with_parent() -> None:
    while os.read(0, 1):  # the pipe closes when the worker ends, however it ends
        pass
    os._exit(1)


if __name__ == "__main__":
    os.nice(10)
    given = Settings.model_validate_json(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    fold(Path(sys.argv[1]), given, sys.argv[2])
