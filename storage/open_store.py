"""Opens the store that a data folder belongs to, and refuses any other."""

from contextlib import ExitStack, closing
from pathlib import Path

from evenrank.catalog.data_folder import DataFolder
from evenrank.storage import ownership
from evenrank.storage.contract import Store
from evenrank.storage.ownership import Move, Owner
from evenrank.storage.settings import StoreSettings
from evenrank.storage.sqlite.store import SqliteStore
lazy from evenrank.storage.redis.connect import connect_redis  # Redis's client is slow to import
lazy from evenrank.storage.redis.server_store import ServerStore


def open_store(folder: Path, settings: StoreSettings, timeout: float | None = None) -> Store:
    """A job gives a `timeout`, as it can wait for the store far longer than a request can."""
    timeout = timeout or settings.write_timeout_ms / 1000
    if settings.redis_url:
        return open_redis_store(folder, settings, timeout)
    return open_sqlite_store(folder, timeout)


def open_sqlite_store(folder: Path, timeout: float, *, read_only: bool = False) -> SqliteStore:
    owner = ownership.owner_of(folder)
    with ExitStack() as on_failure:
        store = SqliteStore(ownership.require_sqlite(folder, owner), timeout, read_only=read_only)
        on_failure.callback(store.close)
        ownership.require_same_sqlite(folder, owner, store.identity)
        if not owner and not read_only:
            ownership.record_owner(folder, Owner("sqlite", store.identity))
        on_failure.pop_all()
    return store


def open_redis_store(
    folder: Path | None, settings: StoreSettings, timeout: float, *, leave_folder: bool = False
) -> ServerStore:
    """A folder that has no store yet, such as a new replica's, takes this one, unless `leave_folder`."""
    owner = ownership.owner_of(folder) if folder else None
    with ExitStack() as on_failure:
        store = connect_redis(settings.redis_url, timeout, settings.redis_accept_loss)
        on_failure.callback(store.close)
        if settings.retrieval == "redis":
            store.nodes.require_vector_sets()
        (move := Move.into(store)).require_finished()
        if folder:
            ownership.require_same_redis(folder, owner, store.identity, store.format > 0, move)
            ownership.require_sqlite_unneeded(folder, owner, move)
        store.establish()
        if folder and not leave_folder:
            ownership.switch_to_redis(folder, owner, store.identity, move)
        on_failure.pop_all()
    return store


def store_of(data: Path, settings: StoreSettings) -> closing[Store]:
    """For a command. A mistyped folder is an error, and does not get an empty store."""
    if not settings.redis_url:
        DataFolder(data).current()
    return closing(open_store(data, settings))
