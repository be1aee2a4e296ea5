"""Calls the store from an event loop: in threads, within a deadline, and noting when it is down."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from evenrank.engine.settings import Settings
from evenrank.errors import Unavailable
from evenrank.logs import get_logger
from evenrank.storage.contract import Store
from evenrank.storage.records import UserState

MAX_WAITING_CALLS = 256
log = get_logger(__name__)


class StoreAccess:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.store = store
        self.down = False  # while true, requests do not wait on the store; the next background read clears it
        self.unreachable = False  # down, and not just late for a list: writes are refused at once
        self._read_timeout, self._timeout = settings.read_timeout_ms / 1000, settings.write_timeout_ms / 1000
        self._readers = ThreadPoolExecutor(4, "store-read")
        self._writers = ThreadPoolExecutor(8 if store.remote else 1, "store-write")
        self._calls = 0
        self._failure = ""  # why the last write failed, so that a cause is logged once

    def require_room(self, waiting: int) -> None:
        if self.unreachable or waiting >= MAX_WAITING_CALLS:
            raise Unavailable("the store is not keeping up; try again shortly")

    async def write[Result](
        self, call: Callable[..., Result], *arguments: Any, deadline: bool = True
    ) -> Result:
        """Without a `deadline`, only the store's own timeout applies, so the caller learns how the write ended."""
        if deadline:
            self.require_room(self._calls)
        self._calls += 1
        try:
            result = await _within(self._timeout if deadline else None, self._writers, call, *arguments)
        except Unavailable as error:
            if str(error) != self._failure:
                log.error("write_failed", cause=str(error))
            self._failure = str(error)
            raise
        finally:
            self._calls -= 1
        self._failure = ""
        return result

    async def read[Result](
        self, call: Callable[..., Result], *arguments: Any, timeout: float | None = None
    ) -> Result:
        with self._watching(no_deadline=timeout is None):
            return await _within(timeout, self._readers, call, *arguments)

    async def quick_read[Result](self, call: Callable[..., Result], *arguments: Any) -> Result:
        """A short read. From a local store it takes less time than handing it to a thread would."""
        if self.store.remote or self.down:
            return await self.read(call, *arguments)
        with self._watching(no_deadline=True):
            return call(*arguments)

    @contextmanager
    def _watching(self, no_deadline: bool) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            if not self.down:
                log.error("store_down", cause=str(error))
            self.down, self.unreachable = True, self.unreachable or no_deadline
            raise
        if self.down:
            log.info("store_back")
        self.down = self.unreachable = False

    def local_users(self, user_ids: Sequence[str]) -> dict[str, UserState]:
        """Empty if the store cannot say."""
        try:
            return {} if self.down else dict(zip(user_ids, self.store.users(user_ids), strict=True))
        except Exception as error:
            return _no_users(error)

    async def remote_users(self, user_ids: Sequence[str]) -> dict[str, UserState]:
        """Empty if the store cannot say in time."""
        if self.down:
            return {}
        try:
            states = await self.read(self.store.users, user_ids, timeout=self._read_timeout)
        except Exception as error:
            return _no_users(error)
        return dict(zip(user_ids, states, strict=True))

    def close(self) -> None:
        for pool in (self._readers, self._writers):
            pool.shutdown(cancel_futures=True)


def _no_users(error: Exception) -> dict[str, UserState]:
    if not isinstance(error, Unavailable):
        log.error("users_not_read", exc_info=error)
    return {}


async def _within[Result](
    seconds: float | None, pool: ThreadPoolExecutor, call: Callable[..., Result], *arguments: Any
) -> Result:
    try:
        running = pool.submit(call, *arguments)
    except (
        RuntimeError
    ):  # the interpreter is exiting and has stopped its pools, but the last lists must be written
        return call(*arguments)
    try:
        async with asyncio.timeout(seconds):
            return await asyncio.wrap_future(running)
    except TimeoutError:
        if running.done() and not running.cancelled():  # it was the event loop that was late
            return running.result()
        raise Unavailable(f"the store did not answer within {seconds} s; try again shortly") from None
