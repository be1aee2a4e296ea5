"""`evenrank.open`, and the shop that it returns."""

import asyncio
import weakref
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, Unpack, overload

import msgspec

from evenrank.api.answers import Answer
from evenrank.api.arguments import FilePath, as_list, checked, parse, settings_from
from evenrank.api.engine_thread import EngineThread
from evenrank.engine.events import Accepted, NewEvents
from evenrank.engine.list_queue import AT_ONCE
from evenrank.engine.live_engine import LiveEngine
from evenrank.engine.queries import PolicyName, Query
from evenrank.errors import InputError, UnknownItem


class Fields(TypedDict, total=False):
    """The fields of POST /related-items besides `item_id`, for editors and type checkers."""

    embedding: Iterable[float] | None
    user_id: str | int | None
    k: int | None
    policy: PolicyName | None
    diversity: float | None
    content_diversity: float | None
    filters: Mapping[str, Any] | None
    exclude: Iterable[str | int] | None
    exclude_same: Sequence[str] | None
    max_per: Mapping[str, int] | None
    skin_tones: Sequence[str | int] | None
    explain: bool | None
    cursor: str | None
    preview: bool


class Shop:
    """An open data folder, which behaves as one more worker of its service. Threads may share it."""

    def __init__(self, engine: EngineThread) -> None:
        self._engine = engine
        weakref.finalize(self, engine.close_later).atexit = False

    def related(self, item_id: str | int | None = None, **fields: Unpack[Fields]) -> Answer:
        """Items like the focal one. The keywords are the fields of POST /related-items."""
        query = parse(Query, {"item_id": item_id, **fields})
        (outcome,) = self._engine.call(partial(_answers, queries=[query]))
        if isinstance(outcome, InputError):
            raise outcome
        return outcome

    @overload
    def related_many(
        self, queries: Iterable[Mapping[str, Any]], *, return_errors: Literal[False] = False
    ) -> list[Answer]: ...

    @overload
    def related_many(
        self, queries: Iterable[Mapping[str, Any]], *, return_errors: bool
    ) -> list[Answer | InputError]: ...

    def related_many(
        self, queries: Iterable[Mapping[str, Any]], *, return_errors: bool = False
    ) -> Sequence[Answer | InputError]:
        """What `related` gives for each query in turn, but sooner.

        The first mistake is raised. With `return_errors`, each is returned in the place of its answer instead.
        """
        parsed = list(map(_query_or_error, as_list(queries, "queries")))
        if not return_errors:  # before any list is logged, since none would be shown
            _raise_first(parsed)
            _raise_first(self._engine.call(partial(_unknown_items, queries=parsed)))
        outcomes: list[Answer | InputError] = []
        for batch in batched(parsed, AT_ONCE, strict=False):
            valid = [query for query in batch if isinstance(query, Query)]
            answers = iter(self._engine.call(partial(_answers, queries=valid)))
            done = len(outcomes)
            outcomes += (next(answers) if isinstance(query, Query) else query for query in batch)
            if not return_errors:
                _raise_first(outcomes[done:], done)
        return outcomes

    def add_events(self, events: Iterable[Mapping[str, Any]]) -> Accepted:
        """Store feedback durably, all or none, as POST /events does."""
        body = parse(NewEvents, {"events": as_list(events, "events")})
        return self._engine.call(partial(LiveEngine.add_events, body=body))

    def erase_user(self, user_id: str | int) -> None:
        """Erase all that is stored about a user, as DELETE /users/{id} does."""
        self._engine.call(partial(LiveEngine.erase_user, user_id=str(user_id)))

    def sync(self) -> None:
        """Write the lists made so far to the store, and take in what others have changed, without waiting."""
        self._engine.call(LiveEngine.flush)
        self._engine.call(LiveEngine.refresh)

    def close(self) -> None:
        """Write the last lists to the store, and release the folder."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@checked
def open(data: FilePath, *, config: FilePath | None = None) -> Shop:
    """Open a data folder, to make lists from it. `config` names a TOML file of settings."""
    return Shop(EngineThread(Path(data).absolute(), settings_from(config)))


def _query_or_error(fields: Mapping[str, Any]) -> Query | InputError:
    if not isinstance(fields, Mapping):
        return InputError(
            f'each query is a dictionary, such as {{"item_id": "00042"}}, not {type(fields).__name__}'
        )
    try:
        return parse(Query, fields)
    except InputError as error:
        return error


def _raise_first(outcomes: Iterable[object], start: int = 0) -> None:
    for index, outcome in enumerate(outcomes, start):
        if isinstance(outcome, InputError):
            outcome.add_note(f"in queries[{index}]")
            raise outcome


async def _bring_up_to_date(live: LiveEngine) -> None:
    """Refresh now on SQLite, which takes microseconds. On Redis, leave the round trips to the background jobs."""
    if not live.store.remote:
        await live.refresh()


async def _unknown_items(live: LiveEngine, queries: Sequence[Query | InputError]) -> list[InputError | None]:
    await _bring_up_to_date(live)
    ids = [query.item_id if isinstance(query, Query) else None for query in queries]
    unknown = set(await live.using_catalog(live.engine.catalog.unknown, list(filter(None, ids))))
    return [UnknownItem(item_id) if item_id in unknown else None for item_id in ids]


async def _answers(live: LiveEngine, queries: Sequence[Query]) -> list[Answer | InputError]:
    await _bring_up_to_date(live)
    policies = {query.policy for query in queries} | {arm.defaults["policy"] for arm in live.engine.arms.all}
    if len(queries) == 1 or "discovery" in policies:  # each such list depends on the lists before it
        return [await _answer(live, query) for query in queries]
    return await asyncio.gather(*(_answer(live, query) for query in queries))


async def _answer(live: LiveEngine, query: Query) -> Answer | InputError:
    try:
        return msgspec.convert(await live.lists.answer(query), Answer)
    except InputError as error:
        return error
