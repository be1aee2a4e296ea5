"""Gives a data folder to the store in the settings, when its own is lost or has been replaced on purpose."""

from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from evenrank.catalog.data_folder import DataFolder
from evenrank.engine.settings import Settings
from evenrank.errors import InputError
from evenrank.retrieval.vector_sets.registry import JOB_TIMEOUT
from evenrank.storage import ownership
from evenrank.storage.ownership import SQLITE_FILE, Move, Owner
from evenrank.storage.redis.connect import connect_redis
from evenrank.storage.sqlite.store import SqliteStore


def adopt_store(data: Path, settings: Settings) -> bool:
    """Deletes no data. Returns whether the adopted store is empty."""
    if settings.retrieval == "faiss":
        DataFolder(data).current()  # a mistyped folder does not get a store
    path = data / SQLITE_FILE
    if not settings.redis_url:
        if not path.exists():
            ownership.remove_sqlite(data)  # the lost file's write-ahead log
        with closing(SqliteStore(path, JOB_TIMEOUT)) as sqlite:
            _forget_old_store(data)
            ownership.record_owner(data, Owner("sqlite", sqlite.identity))
            return sqlite.is_empty()
    with closing(connect_redis(settings.redis_url, JOB_TIMEOUT, settings.redis_accept_loss)) as redis:
        (move := Move.into(redis)).require_finished()
        try:
            ownership.require_sqlite_unneeded(data, Owner("redis", redis.identity), move)
        except InputError:
            raise InputError(
                f"{path} holds feedback or live changes, which erasure in Redis would miss; "
                f"move them with `evenrank migrate --data {data}`, or delete that file and run this again"
            ) from None
        redis.establish(accept_gaps=True)
        if data.is_dir():
            _forget_old_store(data)
            ownership.record_owner(data, Owner("redis", redis.identity))
            ownership.remove_sqlite(data)
        return redis.is_empty()


def _forget_old_store(data: Path) -> None:
    """A release names positions in its store's journal. In another store, they would skip changes."""
    folder = DataFolder(data)
    with folder.lock():
        if releases := folder.releases():
            folder.publish([replace(one, replaced=0, folded_under="another store") for one in releases])
