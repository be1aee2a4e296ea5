"""A worker's way to its store: off the event loop, within a deadline, and knowing when it is down."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import structlog

from retrieval.errors import Unavailable
from service.settings import Settings
from service.stores.base import Store
from service.stores.records import UserState

Result = TypeVar("Result")
MAX_WAITING_CALLS = 256
log = structlog.get_logger()


class StoreAccess:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.store = store
        self.down = False  # while true, requests do not wait on the store; the follower's next read clears it
        self._read_timeout, self._timeout = settings.read_timeout_ms / 1000, settings.write_timeout_ms / 1000
        self._readers = ThreadPoolExecutor(4, "store-read")
        self._writers = ThreadPoolExecutor(8 if store.remote else 1, "store-write")
        self._calls = 0
        self._waiting: list[tuple[str, asyncio.Future[UserState | None]]] = []
        self._batches: set[asyncio.Task[None]] = set()

    async def write(self, call: Callable[..., Result], *arguments: Any, patient: bool = False) -> Result:
        """A patient write has no deadline but the store's own, so its caller always learns how it ended."""
        if not patient and (self.down or self._calls >= MAX_WAITING_CALLS):
            raise Unavailable("the store is not keeping up; try again shortly")
        self._calls += 1
        try:
            return await _within(None if patient else self._timeout, self._writers, call, *arguments)
        finally:
            self._calls -= 1

    async def read(
        self, call: Callable[..., Result], *arguments: Any, timeout: float | None = None
    ) -> Result:
        try:
            result = await _within(timeout, self._readers, call, *arguments)
        except Unavailable as error:
            if not self.down:
                log.error("store_down", cause=str(error))
            self.down = True
            raise
        if self.down:
            log.info("store_back")
        self.down = False
        return result

    async def user(self, user_id: str) -> UserState | None:
        """None if the store cannot say in time. Requests that arrive together share one round trip."""
        if self.down:
            return None
        if not self.store.remote:
            try:
                return self.store.users((user_id,))[0]
            except Unavailable:
                return None
        if not self._waiting:
            self._batches.add(task := asyncio.create_task(self._read_users()))
            task.add_done_callback(self._batches.discard)
        answer: asyncio.Future[UserState | None] = asyncio.get_running_loop().create_future()
        self._waiting.append((user_id, answer))
        return await answer

    async def _read_users(self) -> None:
        waiting, self._waiting = self._waiting, []
        states: list[UserState | None] = [None] * len(waiting)
        try:
            states[:] = await self.read(
                self.store.users, [user for user, _ in waiting], timeout=self._read_timeout
            )
        except Unavailable:
            pass
        finally:
            for (_, answer), state in zip(waiting, states, strict=True):
                if not answer.done():
                    answer.set_result(state)

    def close(self) -> None:
        for pool in (self._readers, self._writers):
            pool.shutdown(cancel_futures=True)


async def _within(
    seconds: float | None, pool: ThreadPoolExecutor, call: Callable[..., Result], *arguments: Any
) -> Result:
    running = pool.submit(call, *arguments)
    try:
        async with asyncio.timeout(seconds):
            return await asyncio.wrap_future(running)
    except TimeoutError:
        if running.done() and not running.cancelled():  # it was the event loop that was late
            return running.result()
        raise Unavailable(f"the store did not answer within {seconds} s; try again shortly") from None
