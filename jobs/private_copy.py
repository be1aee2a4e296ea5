"""A throwaway copy of a data folder, for simulated traffic."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from evenrank.catalog.data_folder import DataFolder, Release
from evenrank.catalog.snapshot import write_snapshot
from evenrank.engine.live_changes import PendingChanges, known_attributes
from evenrank.engine.load_engine import opened
from evenrank.engine.model import Model
from evenrank.engine.model_store import publish_model, read_model
from evenrank.engine.settings import Settings
from evenrank.retrieval.snapshot_index import index_snapshot
from evenrank.storage import journals
from evenrank.storage.contract import Store
from evenrank.storage.open_store import open_redis_store, open_sqlite_store, open_store
from evenrank.storage.ownership import owner_of, require_sqlite
from evenrank.storage.simulation_mark import mark_simulated


@contextmanager
def private_copy(data: Path, settings: Settings) -> Iterator[tuple[Path, Settings]]:
    """A folder with the catalog, its live changes and the current model, and settings that use only that folder.

    Lists, events, users and exposure counts stay behind.
    """
    # Retention goes by the real clock, and simulated time is not that.
    own = {"redis_url": "", "retrieval": "faiss", "workers": 1, "retention_days": None}
    private = settings.model_copy(update=own)
    copy_catalog = _link_snapshot if settings.retrieval == "faiss" else _download_catalog
    with tempfile.TemporaryDirectory(prefix="evenrank-simulation-") as name:
        copy = DataFolder(Path(name))
        with closing(open_store(copy.path, private)) as store:
            mark_simulated(store)
            if model := copy_catalog(data, settings, copy, store):
                publish_model(store, replace(model, trained_through=0.0))  # all lists are new to it
        yield copy.path, private


def _link_snapshot(data: Path, settings: Settings, copy: DataFolder, store: Store) -> Model | None:
    """A snapshot never changes, so it need not be copied."""
    source = DataFolder(data)
    release = source.current()
    link = copy.folder_of(release)
    link.parent.mkdir()
    link.symlink_to(source.folder_of(release).resolve())
    copy.publish([Release(release.snapshot, release.items)])
    timeout = settings.write_timeout_ms / 1000
    real: Store
    if settings.redis_url:
        real = open_redis_store(data, settings, timeout, leave_folder=True)
    elif require_sqlite(data, owner_of(data)).exists():
        real = open_sqlite_store(data, timeout, read_only=True)
    else:
        return None
    with closing(real):
        journals.write_changes(store, list(PendingChanges(real, release)))
        return read_model(real, journals.read_control(real).model)


def _download_catalog(data: Path, settings: Settings, copy: DataFolder, _store: Store) -> Model | None:
    """Where the catalog lives in Redis there is no snapshot, so one is built."""
    with opened(data, settings) as (engine, _), copy.draft("copy") as draft:
        source = engine.catalog
        batches = (batch for table, _ in source.scan() for batch in table.batches())
        write_snapshot(draft, source.tones, batches, source.size, attributes=known_attributes(source))
        index_snapshot(draft)
        copy.publish([Release(draft.name, source.size)], draft)
    return engine.model
