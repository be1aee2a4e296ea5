"""Requests for lists that arrive together are served together: one look at the store, then stage by stage."""

import asyncio
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple, NotRequired

from typing_extensions import TypedDict

from retrieval.errors import Unavailable
from service.engine import Engine
from service.explain import ItemExplanation, Reason, explain_items, missing_tones
from service.http.recorder import Recorder
from service.http.store_access import StoreAccess
from service.queries import Query
from service.rerank import Entry
from service.slate import Slate
from service.stores.records import NOBODY, UserState

AT_ONCE = 32
FEWEST_ADMITTED = 128
SECONDS_AROUND_THE_ENGINE = 0.0002  # HTTP and logging, with room for the refusals made meanwhile


class Overloaded(Unavailable):
    """A request stood in line for longer than `max_wait_ms`."""


class RelatedItem(Entry):
    explain: NotRequired[ItemExplanation]


class RelatedItems(TypedDict):
    request_id: str
    policy: str
    variant: str | None
    degraded: bool
    next_cursor: str | None
    items: list[RelatedItem]
    missing_tones: NotRequired[dict[str, Reason]]


class _Request(NamedTuple):
    query: Query
    answer: "asyncio.Future[RelatedItems]"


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
        self._tasks: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Lock()  # first come, first served
        self._seconds_each = 0.0001
        self.capacity = FEWEST_ADMITTED * 8  # how many lists can be made within the longest wait

    def answer(self, query: Query) -> "asyncio.Future[RelatedItems]":
        loop = asyncio.get_running_loop()
        if not self._arrivals:
            self._tasks.add(task := loop.create_task(self._serve_arrivals()))
            task.add_done_callback(self._tasks.discard)
        self._arrivals.append(request := _Request(query, loop.create_future()))
        return request.answer

    async def _serve_arrivals(self) -> None:
        requests, self._arrivals = self._arrivals, []
        try:
            user_ids = [user_id for request in requests if (user_id := request.query.user_id) is not None]
            states = await self._access.users(user_ids) if user_ids else []
            users = dict(zip(user_ids, states, strict=True)) if states else {}
            deadline = perf_counter() + self._max_wait
            if self._current()[0].retriever.remote:
                await asyncio.gather(
                    *(self._serve_remotely(request, users, deadline) for request in requests)
                )
                return
            async with self._turn:
                for start in range(0, len(requests), AT_ONCE):
                    if start:
                        await asyncio.sleep(0)  # the answers so far go out
                    engine, now = self._current()
                    batch = requests[start : start + AT_ONCE]
                    self._finish(batch, self._slates(engine, now, batch, users, deadline), users, engine)
        except Exception as error:
            for request in requests:
                if not request.answer.done():
                    request.answer.set_exception(error)

    async def _serve_remotely(self, request: _Request, users: dict[str, UserState], deadline: float) -> None:
        engine, now = self._current()
        outcomes = await asyncio.to_thread(self._slates, engine, now, [request], users, deadline)
        self._finish([request], outcomes, users, engine)

    def _slates(
        self, engine: Engine, now: float, batch: list[_Request], users: dict[str, UserState], deadline: float
    ) -> Sequence[Slate | Exception]:
        if (started := perf_counter()) > deadline:
            return [Overloaded() for _ in batch]
        queries = [request.query for request in batch]
        try:
            slates = engine.related_to_each(
                queries, now, [users.get(query.user_id or "", NOBODY) for query in queries]
            )
        except Unavailable as error:
            return [error] * len(batch)
        if not engine.retriever.remote:
            self._seconds_each += (perf_counter() - started - len(batch) * self._seconds_each) / 500
            seconds = self._seconds_each + SECONDS_AROUND_THE_ENGINE
            self.capacity = max(FEWEST_ADMITTED, int(self._max_wait / seconds))
        return slates

    def _finish(
        self,
        batch: list[_Request],
        outcomes: Sequence[Slate | Exception],
        users: dict[str, UserState],
        engine: Engine,
    ) -> None:
        failing = self._access.down or self._recorder.failing
        for request, slate in zip(batch, outcomes, strict=True):
            if request.answer.done():  # the caller's task was cancelled
                continue
            if not isinstance(slate, Slate):
                request.answer.set_exception(slate)
                continue
            user_id = request.query.user_id
            degraded = failing or slate.candidates.degraded or (user_id is not None and user_id not in users)
            if not request.query.preview:
                self._recorder.note(slate, engine.running, degraded)
            request.answer.set_result(_described(slate, degraded))


def _described(slate: Slate, degraded: bool) -> RelatedItems:
    names, scores = (*slate.candidates.catalog.tones.names, None), slate.utility[slate.picks].tolist()
    answer: RelatedItems = {
        "request_id": slate.cursor.request_id,
        "policy": slate.policy,
        "variant": slate.arm.variant,
        "degraded": degraded,
        "next_cursor": slate.next_cursor(),
        "items": [
            {"id": item_id, "score": score, "skin_tone": names[group]}
            for item_id, score, group in zip(slate.ids, scores, slate.groups.tobytes(), strict=True)
        ],
    }
    if slate.options.get("explain"):
        answer["missing_tones"] = missing_tones(slate)
        for item, explanation in zip(answer["items"], explain_items(slate), strict=True):
            item["explain"] = explanation
    return answer
