"""The store in Redis, shared by any number of replicas. All of a user's keys are in one bucket, a hash slot."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from retrieval.cluster.nodes import Call, Nodes
from retrieval.cluster.topology import slot_of
from retrieval.errors import InputError
from retrieval.keys import key_of
from service.stores import records
from service.stores import redis_scripts as scripts
from service.stores.base import Entry
from service.stores.records import NOBODY, Event, ListRecord, Remnant, UserState

FORMAT, _FORMAT_KEY = 1, "evenrank:format"
PAGE, USERS_PAGE = 5_000, 200  # a little at a time, as Redis does one thing at once
Row = TypeVar("Row")


class Bucket(NamedTuple):
    slot: int
    prefix: str

    @classmethod
    def tagged(cls, tag: str) -> Bucket:
        return cls(slot_of(tag), f"evenrank:{{{tag}}}:")

    def call(self, command: str, key: str, *arguments: Any) -> Call:
        return self.slot, (command, self.prefix + key, *arguments)

    def script(
        self, script: str, keys: Sequence[str], arguments: Iterable[Any], command: str = "EVAL"
    ) -> Call:
        return self.slot, (command, script, len(keys), *[self.prefix + key for key in keys], *arguments)

    def states(self, users: Sequence[int]) -> Call:
        return self.slot, ("MGET", *[f"{self.prefix}state:{user}" for user in users])


class ServerStore:
    """On one server there is one bucket, so a whole batch is one script."""

    remote = True

    def __init__(self, nodes: Nodes, tags: Sequence[str] = ("0",)) -> None:
        self.nodes, self._buckets = nodes, [Bucket.tagged(tag) for tag in tags]
        slot = slot_of(_FORMAT_KEY)
        if (version := self._ask((slot, ("GET", _FORMAT_KEY)))) is None:
            nodes.write([(slot, ("SET", _FORMAT_KEY, FORMAT, "NX"))])
        elif int(version) > FORMAT:
            raise InputError(f"the data in Redis has format {int(version)}; upgrade evenrank to read it")

    def _ask(self, call: Call) -> Any:
        return self.nodes.read([call])[0]

    def _bucket(self, key: int) -> Bucket:
        return self._buckets[key % len(self._buckets)]

    def _deal(
        self,
        keys: Sequence[int],
        rows: Sequence[Row],
        call: Callable[[Bucket, Sequence[Row]], Call],
        send: Callable[[list[Call]], list[Any]],
    ) -> list[Any]:
        """Makes one call to each bucket, of the rows whose keys are its. Returns the answer for each row."""
        if len(self._buckets) == 1 and rows:
            return list(send([call(self._buckets[0], rows)])[0])
        dealt = defaultdict(list)
        for at, key in enumerate(keys):
            dealt[self._bucket(key)].append(at)
        replies = send([call(bucket, [rows[at] for at in some]) for bucket, some in dealt.items()])
        answers = dict(chain.from_iterable(map(zip, dealt.values(), replies, strict=True)))
        return list(map(answers.get, range(len(rows))))

    def _keep(self, script: str, kinds: tuple[str, ...], rows: list[tuple[Any, ...]]) -> list[Any]:
        """Each row starts with its user's key; `kinds` are the user's own keys that the script writes."""

        def call(bucket: Bucket, some: Sequence[tuple[Any, ...]]) -> Call:
            own = [f"{kind}:{row[0]}" for row in some for kind in kinds]
            return bucket.script(script, ["erased", "users", "seen", "writes", *own], chain(*some))

        return self._deal([row[0] for row in rows], rows, call, self.nodes.write)

    def add_events(self, events: Sequence[Event]) -> list[bool]:
        def row(event: Event) -> tuple[Any, ...]:
            saved = event.item_digits() if event.type == "save" else ""
            hidden = event.item_digits() if event.type == "hide" else ""
            return key_of(event.user_id), event.ts, records.encode(event), event.fingerprint(), saved, hidden

        return list(map(bool, self._keep(scripts.ADD_EVENTS, ("events", "state"), list(map(row, events)))))

    def add_lists(self, lists: Sequence[ListRecord]) -> None:
        rows = [(key_of(record.user_id), record.ts, records.encode(record)) for record in lists]
        self._keep(scripts.ADD_LISTS, ("lists",), rows)

    def users(self, user_ids: Sequence[str]) -> list[UserState]:
        states = self._states(list(map(key_of, user_ids)))
        return [UserState.from_digits(*state.decode().split("|")) if state else NOBODY for state in states]

    def _states(self, users: list[int]) -> list[bytes | None]:
        return self._deal(users, users, Bucket.states, self.nodes.read)

    def erase(self, user_id: str, now: float) -> None:
        user = key_of(user_id)
        keys = ["erased", "users", *(f"{kind}:{user}" for kind in ("state", "lists", "events"))]
        until = now + records.ERASURE_QUIET_SECONDS
        self.nodes.write([self._bucket(user).script(scripts.ERASE, keys, (user, until))])

    def _user_pages(self) -> Iterator[tuple[Bucket, list[int]]]:
        for bucket in self._buckets:
            start = b"-"
            while users := self._ask(bucket.call("ZRANGEBYLEX", "users", start, "+", "LIMIT", 0, USERS_PAGE)):
                yield bucket, list(map(int, users))
                start = b"(" + users[-1]

    def _bodies(self, kind: str) -> Iterator[list[bytes]]:
        for bucket, users in self._user_pages():
            replies = self.nodes.read([bucket.call("ZRANGE", f"{kind}:{user}", 0, -1) for user in users])
            yield [body for bodies in replies for body in bodies]

    def events(self) -> Iterator[list[Event]]:
        return (list(map(records.decode_event, bodies)) for bodies in self._bodies("events"))

    def lists(self) -> Iterator[list[ListRecord]]:
        return (list(map(records.decode_list, bodies)) for bodies in self._bodies("lists"))

    def expire(self, before: float) -> None:
        older = "-inf", f"({before}"
        for bucket, users in self._user_pages():
            keys = [f"{kind}:{user}" for kind in ("lists", "events") for user in users]
            self.nodes.write([bucket.call("ZREMRANGEBYSCORE", key, *older) for key in keys], repeatable=True)
        for bucket in self._buckets:
            while old := self._ask(bucket.call("ZRANGEBYSCORE", "seen", *older, "LIMIT", 0, PAGE)):
                self._forget(bucket, old)

    def _forget(self, bucket: Bucket, fingerprints: list[bytes]) -> None:
        self.nodes.write([bucket.call("ZREM", "seen", *fingerprints)], repeatable=True)

    def append(self, topic: str, entries: Sequence[tuple[str, bytes]]) -> None:
        self.nodes.write([journal_call(scripts.APPEND, topic, chain(*entries))])

    def read(self, topic: str, after: int = 0, limit: int = 1000) -> list[Entry]:
        found = self._ask(journal_call(scripts.READ, topic, (after, limit), "EVAL_RO"))
        return [Entry(sequence, key.decode(), body) for sequence, key, body in found]

    def squash(self, topic: str, through: int, body: bytes) -> None:
        self.nodes.write([journal_call(scripts.SQUASH, topic, (through, body))])

    def close(self) -> None:
        self.nodes.close()

    def remnants(self, kind: Remnant) -> Iterator[list[tuple[Any, Any]]]:
        if kind == "state":
            for _, users in self._user_pages():
                yield [pair for pair in zip(users, self._states(users), strict=True) if pair[1]]
            return
        command, typed = ("ZSCAN", bytes.decode) if kind == "seen" else ("HSCAN", int)
        for bucket in self._buckets:
            cursor: bytes | None = None
            while cursor != b"0":
                cursor, found = self._ask(bucket.call(command, kind, cursor or 0, "COUNT", PAGE))
                yield list(zip(map(typed, found[::2]), map(float, found[1::2]), strict=True))

    def restore(self, kind: Remnant, pairs: Sequence[tuple[Any, Any]]) -> None:
        calls = []
        for key, value in pairs:
            bucket = self._bucket(int(key, 16) if kind == "seen" else key)
            if kind == "seen":
                calls.append(bucket.call("ZADD", "seen", "NX", value, key))
            elif kind == "erased":
                calls.append(bucket.call("HSET", "erased", key, value))
            else:
                calls += bucket.call("SET", f"state:{key}", value), bucket.call("ZADD", "users", 0, key)
        self.nodes.write(calls, repeatable=True)


def journal_call(script: str, topic: str, arguments: Iterable[Any], command: str = "EVAL") -> Call:
    return Bucket.tagged(f"journal:{topic}").script(script, ("order", "bodies"), arguments, command)
