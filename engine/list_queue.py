"""Requests for lists that arrive together are served together: one look at the store, then stage by stage."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter

from evenrank.engine.list_answer import RelatedItems, answer_from_slate
from evenrank.engine.pipeline import Engine
from evenrank.engine.queries import Query
from evenrank.engine.recorder import Recorder
from evenrank.engine.slate import Slate
from evenrank.engine.store_access import StoreAccess
from evenrank.errors import Overloaded
from evenrank.storage.records import NOBODY, UserState

AT_ONCE = 64
MIN_QUEUE_CAPACITY = 128  # this many requests may always wait
QUEUE_TIME_RATIO = 4  # the queue may run for this many times as long as other work took
IDLE_WAIT_SECONDS = 0.005
SECONDS_AROUND_THE_ENGINE = 0.0002  # for each list: HTTP, logging, and refusing other requests


@dataclass(slots=True)
class _Request:
    query: Query
    answer: asyncio.Future[RelatedItems]
    user: UserState | None = NOBODY  # NOBODY for an anonymous request, and None if the lookup failed
    deadline: float = 0.0


class ListQueue:
    def __init__(
        self,
        current: Callable[[], tuple[Engine, float]],
        access: StoreAccess,
        recorder: Recorder,
        max_wait_ms: float,
    ) -> None:
        """`current` gives the engine in use and the time."""
        self._current, self._access, self._recorder = current, access, recorder
        self._max_wait = max_wait_ms / 1000
        self._arrivals: list[_Request] = []
        self._queue: deque[_Request] = deque()  # requests whose users have been read
        self._tasks: set[asyncio.Task[None]] = set()
        self._unanswered = 0
        self._emptied, self._next_idle = asyncio.Event(), asyncio.Lock()
        self._seconds_each = 0.0001

    @property
    def behind(self) -> bool:
        """Whether more lists wait than one turn of the event loop makes."""
        return self._unanswered > AT_ONCE

    @property
    def full(self) -> bool:
        """Whether one more list could not be made within the longest wait."""
        wait = self._unanswered * (self._seconds_each + SECONDS_AROUND_THE_ENGINE)
        return self._unanswered >= MIN_QUEUE_CAPACITY and wait > self._max_wait

    def answer(self, query: Query) -> asyncio.Future[RelatedItems]:
        if self.full:
            raise Overloaded
        loop = asyncio.get_running_loop()
        if not self._arrivals:
            loop.call_soon(self._take_arrivals)
        self._arrivals.append(request := _Request(query, loop.create_future()))
        self._unanswered += 1
        return request.answer

    async def wait_for_idle(self) -> None:
        """Waits briefly until no request is waiting, so that background work delays as few as possible."""
        async with self._next_idle:
            self._emptied.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(IDLE_WAIT_SECONDS):
                    await self._emptied.wait()

    def _take_arrivals(self) -> None:
        requests, self._arrivals = self._arrivals, []
        user_ids = [user_id for request in requests if (user_id := request.query.user_id) is not None]
        if self._access.store.remote and user_ids:
            self._start(self._await_users(requests, user_ids))
        else:
            self._enqueue(requests, self._access.local_users(user_ids) if user_ids else {})

    async def _await_users(self, requests: list[_Request], user_ids: list[str]) -> None:
        self._enqueue(requests, await self._access.remote_users(user_ids))

    def _enqueue(self, requests: list[_Request], users: dict[str, UserState]) -> None:
        deadline, idle = perf_counter() + self._max_wait, not self._queue
        for request in requests:
            request.deadline = deadline
            if request.query.user_id is not None:
                request.user = users.get(request.query.user_id)
        self._queue += requests
        if idle:
            self._serve_queue()

    def _serve_queue(self, paused_at: float = math.inf) -> None:
        """Serves batches, then yields to the event loop. The longer other work took, the more batches it serves."""
        resumed = perf_counter()
        until = resumed + QUEUE_TIME_RATIO * (resumed - paused_at)
        self._serve_batch()
        while self._queue and perf_counter() < until:
            self._serve_batch()
        if self._queue:
            asyncio.get_running_loop().call_soon(self._serve_queue, perf_counter())

    def _serve_batch(self) -> None:
        batch = [self._queue.popleft() for _ in range(min(AT_ONCE, len(self._queue)))]
        engine, now = self._current()
        if engine.catalog.remote:
            for request in batch:
                self._start(self._serve_in_thread(engine, now, [request]))
        else:
            self._finish(batch, self._slates(engine, now, batch), engine)

    async def _serve_in_thread(self, engine: Engine, now: float, batch: list[_Request]) -> None:
        self._finish(batch, await asyncio.to_thread(self._slates, engine, now, batch), engine)

    def _start(self, job: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(job))
        task.add_done_callback(self._tasks.discard)

    def _slates(self, engine: Engine, now: float, batch: list[_Request]) -> Sequence[Slate | Exception]:
        if (started := perf_counter()) > batch[-1].deadline:
            return [Overloaded() for _ in batch]
        try:
            slates = engine.related_to_each(
                [request.query for request in batch], now, [request.user or NOBODY for request in batch]
            )
        except Exception as error:
            return [error] * len(batch)
        if not engine.catalog.remote:  # a moving average over about 500 lists
            self._seconds_each += (perf_counter() - started - len(batch) * self._seconds_each) / 500
        return slates

    def _finish(self, batch: list[_Request], outcomes: Sequence[Slate | Exception], engine: Engine) -> None:
        self._unanswered -= len(batch)
        failing, served = self._access.down or self._recorder.failing, []
        for request, slate in zip(batch, outcomes, strict=True):
            if request.answer.cancelled():  # at shutdown
                continue
            if isinstance(slate, Exception):
                request.answer.set_exception(slate)
                continue
            degraded = failing or slate.candidates.degraded or request.user is None
            try:
                request.answer.set_result(answer_from_slate(slate, degraded))
            except Exception as error:  # the rest of the batch is still answered
                request.answer.set_exception(error)
                continue
            if not request.query.preview:
                served.append((slate, degraded))
        # Scheduled behind the tasks that were just woken, so that the answers go out first.
        asyncio.get_running_loop().call_soon(self._record, served, engine)

    def _record(self, served: list[tuple[Slate, bool]], engine: Engine) -> None:
        for slate, degraded in served:
            self._recorder.note(slate, engine.running, degraded)
        if not self._unanswered:
            self._emptied.set()
