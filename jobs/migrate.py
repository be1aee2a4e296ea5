"""Moves a data folder to Redis: its store, and with retrieval = redis its catalog.

The store is copied, the folder is given to the new store, the copy is noted as whole, and only then is the old
store deleted. A run that is interrupted at any point can therefore be repeated.
"""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from evenrank.catalog.data_folder import DataFolder, Release
from evenrank.engine.settings import Settings
from evenrank.errors import InputError
from evenrank.jobs.copy_store import copy_store
from evenrank.jobs.load import move_catalog
from evenrank.retrieval.vector_sets.registry import JOB_TIMEOUT, Registry
from evenrank.storage import ownership
from evenrank.storage.build_history import BuildHistory
from evenrank.storage.open_store import open_redis_store, open_sqlite_store
from evenrank.storage.ownership import MOVE_TOPIC, SQLITE_FILE, Move, Owner
from evenrank.storage.redis.connect import connect_redis
from evenrank.storage.redis.server_store import ServerStore
from evenrank.storage.sqlite.store import SqliteStore


@dataclass
class Moved:
    records: dict[str, int]  # empty if the store was there already
    catalog: Release | None


def migrate(
    data: Path, settings: Settings, from_redis: str | None = None, partitions: int | None = None
) -> Moved:
    if not settings.redis_url:
        raise InputError(
            "there is nowhere to move to; set EVENRANK_REDIS_URL to the server or a node of the cluster"
        )
    folder = DataFolder(data)
    release = folder.current()
    with (
        folder.in_use(alone=True),
        closing(connect_redis(settings.redis_url, JOB_TIMEOUT, settings.redis_accept_loss)) as target,
    ):
        if settings.retrieval == "redis":
            target.nodes.require_vector_sets()
        moved = Moved({}, None)
        if not _already_moved(data, target, from_redis):
            moved.records = _copy(data, settings, from_redis, target)
        open_redis_store(data, settings, JOB_TIMEOUT).close()  # which deletes a SQLite file that was moved
        target.establish()
        BuildHistory(target).adopt(release)
        move = Move.into(target)
        if from_redis:
            with closing(connect_redis(from_redis, JOB_TIMEOUT, accept_loss=True)) as source:
                if move.copied(source.identity):
                    source.destroy()
        wanted = not move.has_catalog if move.origin else not Registry(target.nodes).read().catalogs
        if settings.retrieval == "redis" and wanted:
            moved.catalog = move_catalog(folder, release, target, settings, partitions)
            _record_step(target, "catalog", move.origin)
    return moved


def _already_moved(data: Path, target: ServerStore, from_redis: str | None) -> bool:
    """Whether the folder's store is in the target already."""
    owner, move = ownership.owner_of(data), Move.into(target)
    if owner is None or move.interrupted:
        return False
    if not owner.identity:  # release 0.1.0 did not note which Redis
        return move.copied_at is not None or not from_redis
    return owner.identity == target.identity or move.copied(owner.identity)


def _copy(data: Path, settings: Settings, from_redis: str | None, target: ServerStore) -> dict[str, int]:
    move = Move.into(target)
    with ExitStack() as stack:
        source = stack.enter_context(closing(_open_source(data, from_redis, target, move)))
        resuming = move.interrupted and move.origin == source.identity
        same = source.identity == target.identity
        if not (resuming or same) and (move.interrupted or not target.is_empty()):
            raise InputError("this Redis already holds feedback or item changes; move into an empty one")
        target.establish()  # until now, an unused target had no identity
        if source.identity == target.identity:
            raise InputError(
                "--from-redis and EVENRANK_REDIS_URL lead to the same store; name a new, empty Redis"
            )
        _record_step(target, "begun", source.identity)
        target.suspend()
        target.clear(kept_topic=MOVE_TOPIC)  # the source may have changed since an interrupted run
        with ExitStack() as on_failure:
            if isinstance(source, ServerStore):  # other replicas may still be writing to it
                source.suspend()
                on_failure.callback(source.establish)
            records = copy_store(source, target, settings.exposure_half_life_hours)
            source.verify()
            on_failure.pop_all()
    ownership.record_owner(data, Owner("redis", target.identity))
    _record_step(target, "store", source.identity)
    return records


def _open_source(data: Path, url: str | None, target: ServerStore, move: Move) -> SqliteStore | ServerStore:
    # After an interruption, the folder may have been given to the target already.
    given = move.interrupted and ownership.owner_of(data) == Owner("redis", target.identity)
    if url:
        old = Settings(redis_url=url, redis_accept_loss=True)
        return open_redis_store(None if given else data, old, JOB_TIMEOUT)
    if not (data / SQLITE_FILE).exists():
        raise InputError(f"{data} has no store of its own; name the Redis that it used with --from-redis")
    return SqliteStore(data / SQLITE_FILE, JOB_TIMEOUT) if given else open_sqlite_store(data, JOB_TIMEOUT)


def _record_step(target: ServerStore, step: str, origin: str) -> None:
    target.append(MOVE_TOPIC, [(step, origin.encode())])
