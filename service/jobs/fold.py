"""Folds the live changes into a new snapshot. A worker runs this in a process of its own."""

import os
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

from filelock import Timeout
from msgspec.structs import replace

from retrieval.data_folder import DataFolder
from retrieval.snapshot import index_snapshot, write_snapshot
from service.build_history import NO_BUILD, BuildHistory
from service.live_changes import PendingChanges, open_with, unrecorded_file
from service.settings import Settings
from service.stores.base import open_store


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
        retriever = open_with(pending, folder, release, store)
        folded = replace(release, snapshot=draft.name, folded=retriever.applied, folded_under=pending.build)
        catalog = retriever.catalog
        known = catalog.known_attributes()
        write_snapshot(draft, catalog.tones, catalog.batches(), retriever.size, known, catalog.file_tones)
        del retriever, catalog  # their pages need not stay mapped while the index is built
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
