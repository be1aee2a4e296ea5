"""A throwaway copy of a data folder for simulated traffic, and what a simulation may do to it."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import msgspec
from pydantic import BaseModel

from retrieval.data_folder import DataFolder, Release
from retrieval.errors import InputError, Unavailable
from retrieval.snapshot import index_snapshot, write_snapshot
from service.engine import Engine
from service.model import Model
from service.opening import opened
from service.queries import STRICT, PolicyName
from service.settings import Experiment, Settings
from service.stores import journals
from service.stores.base import Store, open_store
from service.stores.records import Event, ListRecord
from service.stores.sqlite import SqliteStore


class Stage(BaseModel):
    """What is served in one period of a simulation."""

    model_config = STRICT

    policy: PolicyName  # for shoppers in no arm
    experiment: Experiment | None = None

    def applied_to(self, settings: Settings) -> Settings:
        defaults = settings.defaults.model_copy(update={"policy": self.policy})
        experiments = [self.experiment] if self.experiment else []
        return settings.model_copy(update={"defaults": defaults, "experiments": experiments})


class CatalogPart(msgspec.Struct):
    """Some rows of the catalog, as a service sends them to shoppers: they have to see what they choose from."""

    tones: tuple[str, ...]
    dimensions: int
    ids: list[str]
    vectors: bytes  # float32
    groups: bytes  # int8
    alive: bytes


@contextmanager
def private_copy(data: Path, settings: Settings) -> Iterator[tuple[Path, Settings]]:
    """A folder with the catalog, its live changes and the current model, and the settings that keep to it.

    Lists, events, users and exposure counts stay behind.
    """
    # Retention goes by the real clock, and simulated time is not that.
    own = {"redis_url": "", "retrieval": "faiss", "workers": 1, "retention_days": None}
    private = settings.model_copy(update=own)
    take = _link_snapshot if settings.retrieval == "faiss" else _download_catalog
    with tempfile.TemporaryDirectory(prefix="evenrank-simulation-") as name:
        copy = DataFolder(Path(name))
        with closing(open_store(copy.path, private)) as store:
            if model := take(data, settings, copy, store):
                journals.publish_model(store, replace(model, trained_through=0.0))  # all lists are new to it
        yield copy.path, private


def _link_snapshot(data: Path, settings: Settings, copy: DataFolder, store: Store) -> Model | None:
    """A snapshot never changes, so it need not be copied."""
    source, file = DataFolder(data), data / "store.sqlite"
    release = source.current()
    link = copy.folder_of(release)
    link.parent.mkdir()
    link.symlink_to(source.folder_of(release).resolve())
    copy.publish([Release(release.snapshot, release.items)])
    if not (settings.redis_url or file.exists()):
        return None
    timeout = settings.write_timeout_ms / 1000
    with closing(open_store(data, settings) if settings.redis_url else _Reader(file, timeout)) as real:
        journals.write_changes(store, list(journals.pending_changes(real, release)))
        return journals.read_model(real, journals.read_control(real).model)


def _download_catalog(data: Path, settings: Settings, copy: DataFolder, _store: Store) -> Model | None:
    """Where the catalog lives in Redis there is no snapshot, so one is built."""
    with opened(data, settings) as (engine, _), copy.draft("copy") as draft:
        source = engine.retriever
        batches = (batch for part, _ in source.scan() for batch in part.batches())
        write_snapshot(draft, source.tones, batches, source.size, source.attribute_names)
        index_snapshot(draft)
        copy.publish([Release(draft.name, source.size)], draft)
    return engine.model


class _Reader(SqliteStore):
    """Reads a store without a lock file, a log file or a changed byte, even while a service writes it."""

    def _db(self) -> sqlite3.Connection:
        if not self._connections:
            in_use = Path(f"{self._path}-wal").exists()
            mode = "mode=ro&readonly_shm=1" if in_use else "immutable=1"
            self._connections.append(
                sqlite3.connect(f"{self._path.resolve().as_uri()}?{mode}", self._timeout, uri=True)
            )
        return self._connections[0]

    @contextmanager
    def _alone(self) -> Iterator[sqlite3.Connection]:
        try:
            yield self._db()
        except sqlite3.DatabaseError as error:
            raise Unavailable(f"the store {self._path} cannot be read: {error}") from None


def retrain(engine: Engine, store: Store, since: float) -> bool:
    """`evenrank train` on the traffic from `since` on. Says whether a model was published."""
    from service.jobs.train import train  # a service that never trains need not load scikit-learn

    try:
        return train(engine, cast(Store, _Recent(store, since))).model is not None
    except InputError:  # too little feedback so far
        return False


class _Recent:
    def __init__(self, store: Store, since: float) -> None:
        self._store, self._since = store, since

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def lists(self) -> Iterator[list[ListRecord]]:
        return ([one for one in some if one.ts >= self._since] for some in self._store.lists())

    def events(self) -> Iterator[list[Event]]:
        """Earlier saves stay, as they are what a shopper's taste is known by."""
        for some in self._store.events():
            yield [one for one in some if one.ts >= self._since or one.type == "save"]
