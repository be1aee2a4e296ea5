"""Moves a data folder to Redis: its store, and with retrieval = redis its catalog. The folder keeps its data."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from retrieval.cluster.registry import JOB_TIMEOUT
from retrieval.data_folder import DataFolder
from retrieval.errors import InputError
from retrieval.items import ItemBatch
from retrieval.snapshot import load_snapshot
from retrieval.tones import Tones
from service.jobs.load import load_catalog
from service.jobs.settling import Built
from service.settings import Settings
from service.stores import journals
from service.stores.base import SQLITE_FILE, note_redis_store
from service.stores.moving import Movable, copy_store
from service.stores.redis import open_redis
from service.stores.redis_server import ServerStore
from service.stores.sqlite import SqliteStore

_PROGRESS = "migration"  # a journal


@dataclass
class Moved:
    records: dict[str, int]  # empty if an earlier run had moved the store
    catalog: Built | None


@dataclass
class _Snapshot:
    tones: Tones
    rows: int | None
    batches: Callable[[], Iterator[ItemBatch]]


def migrate(
    data: Path, settings: Settings, from_redis: str | None = None, partitions: int | None = None
) -> Moved:
    if not settings.redis_url:
        raise InputError(
            "there is nowhere to move to; set EVENRANK_REDIS_URL to the server or a node of the cluster"
        )
    folder, file = DataFolder(data), data / SQLITE_FILE
    release = folder.current()
    origin = f"{release.snapshot} from {'Redis' if from_redis else 'SQLite'}"
    if not (from_redis or file.exists()):
        raise InputError(f"{data} has no store of its own; name the Redis that it used with --from-redis")
    with (
        folder.in_use(alone=True),
        closing(_open_source(file, from_redis)) as source,
        closing(open_redis(settings.redis_url, JOB_TIMEOUT)) as target,
    ):

        def note(step: str) -> None:
            target.append(_PROGRESS, [(step, origin.encode())])

        steps = {entry.key: entry.body.decode() for entry in target.read(_PROGRESS)}
        if steps.get("begun") != origin:
            if _in_use(target):
                raise InputError("this Redis already holds feedback or item changes; move into an empty one")
            steps = {}
        moved = Moved({}, None)
        if steps.get("store") != origin:
            note("begun")
            moved.records = copy_store(source, target, release, settings.exposure_half_life_hours)
            note("store")
        if settings.retrieval == "redis" and steps.get("catalog") != origin:
            catalog = load_snapshot(folder.folder_of(release)).catalog
            snapshot = _Snapshot(catalog.tones, catalog.rows, catalog.batches)
            moved.catalog = load_catalog(
                snapshot, target, settings, force=True, prefer_file=False, partitions=partitions
            )
            note("catalog")
    note_redis_store(data)
    return moved


def _open_source(file: Path, url: str | None) -> Movable:
    return open_redis(url, JOB_TIMEOUT) if url else SqliteStore(file, JOB_TIMEOUT)


def _in_use(store: ServerStore) -> bool:
    return bool(store.read(journals.ITEMS, 0, 1)) or any(store.events()) or any(store.lists())
