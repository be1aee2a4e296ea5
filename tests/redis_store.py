"""Opens whichever store a Redis holds, with no data folder to check it against."""

from evenrank.storage.open_store import open_redis_store
from evenrank.storage.settings import StoreSettings


def open_redis(url, timeout):
    return open_redis_store(None, StoreSettings(redis_url=url), timeout)
