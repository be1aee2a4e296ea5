"""The store in Redis, shared by any number of replicas. All of a user's keys are in one bucket, a hash slot."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import batched, chain
from typing import Any

from evenrank.catalog.keys import key_of
from evenrank.errors import InputError
from evenrank.storage import records
from evenrank.storage.contract import CONTROL, ITEMS, Entry
from evenrank.storage.records import NOBODY, Event, ListRecord, Mark, MarkKind, Tombstone, UserState
from evenrank.storage.redis import scripts
from evenrank.storage.redis.identity import IdentifiedNodes
from evenrank.storage.redis.keys import STATE_KEYS, STORE_KEY, Bucket, journal_call, keys_of_user
from evenrank.storage.redis.nodes import Call, Nodes
from evenrank.storage.redis.topology import slot_of

FORMAT, _FORMAT_KEY = 2, "evenrank:format"
PAGE, USERS_PAGE = 5_000, 200  # small, because Redis serves nobody else during a command
_BUCKET_KEYS = "erased", "users", "seen", "writes"
_MARK_KINDS: dict[str, MarkKind] = {"s": "save", "h": "hide"}


class ServerStore:
    """On one server there is one bucket, so a whole batch is one script."""

    remote = True

    def __init__(self, nodes: Nodes, tags: Sequence[str] = ("0",)) -> None:
        """Changes nothing in Redis. Call `establish` before use."""
        self.nodes, self._buckets = nodes, [Bucket.tagged(tag) for tag in tags]
        self.format = int(nodes.read([_format_call("GET")])[0] or 0)  # 0 if evenrank has never used it
        if self.format > FORMAT:
            raise InputError(f"the data in Redis has format {self.format}; upgrade evenrank to read it")
        self._redis = IdentifiedNodes(nodes, self._buckets)
        self.identity = self._redis.identity

    def establish(self, accept_gaps: bool = False) -> None:
        """Gives a new or older store an identity and today's format, and ends a suspension."""
        self._redis.establish(accept_gaps)
        self.identity = self._redis.identity
        if self.format == 1:
            self._add_times_to_marks()
        if self.format < FORMAT:
            self._redis.write([_format_call("SET", FORMAT)], repeatable=True)
            self.format = FORMAT

    def _add_times_to_marks(self) -> None:
        """Format 1 kept no times, so they are taken from the events. A save whose event has expired is dropped."""
        for bucket, users in self._user_pages():
            states = {user: state for user, state in zip(users, self._states(users), strict=True) if state}
            logs = self._redis.read([bucket.call("ZRANGE", f"events:{user}", 0, -1) for user in states])
            calls = []
            for (user, state), bodies in zip(states.items(), logs, strict=True):
                saves, hidden = state.decode().split("|")
                arrival = {item: at for at, item in enumerate(records.split_digits(saves))}
                marks = [mark for body in bodies if (mark := records.decode_event(body).mark(user))]
                marks.sort(key=lambda mark: arrival.get(mark.item, -1))
                marks += records.undated_hides(user, hidden)
                calls.append(self._restore_call(user, marks, unless_erased=True))
            self._redis.write(calls, repeatable=True)

    def verify(self) -> None:
        self._redis.verify()

    def suspend(self) -> None:
        """Until `establish`, a service that is running on this store takes no writes."""
        self._redis.suspend()

    def _read_one(self, call: Call) -> Any:
        return self._redis.read([call])[0]

    def _bucket(self, key: int) -> Bucket:
        return self._buckets[key % len(self._buckets)]

    def _call_buckets[Row](
        self,
        keys: Sequence[int],
        rows: Sequence[Row],
        call: Callable[[Bucket, Sequence[Row]], Call],
        send: Callable[[list[Call]], list[Any]],
    ) -> list[Any]:
        """Groups the rows by their keys' buckets and makes one call to each. Returns each row's answer."""
        if len(self._buckets) == 1 and rows:
            return list(send([call(self._buckets[0], rows)])[0])
        by_bucket = defaultdict(list)
        for at, key in enumerate(keys):
            by_bucket[self._bucket(key)].append(at)
        replies = send([call(bucket, [rows[at] for at in some]) for bucket, some in by_bucket.items()])
        answers = dict(chain.from_iterable(map(zip, by_bucket.values(), replies, strict=True)))
        return list(map(answers.get, range(len(rows))))

    def add_events(self, events: Sequence[Event]) -> list[bool]:
        def call(bucket: Bucket, some: Sequence[tuple[int, Event]]) -> Call:
            keys = [*_BUCKET_KEYS, *(f"events:{user}" for user, _ in some)]
            state_at, arguments = dict[int, int](), list[Any]()
            for user, event in some:
                arguments += user, event.ts, records.encode(event), event.fingerprint()
                if mark := event.mark(user):
                    if user not in state_at:
                        state_at[user] = len(keys) + 1  # Lua counts from 1
                        keys += keys_of_user(user, STATE_KEYS)
                    arguments += _field(mark), int(mark.active), state_at[user]
                else:
                    arguments += "", "", ""
            return bucket.script(scripts.ADD_EVENTS, keys, arguments)

        users = [key_of(event.user_id) for event in events]
        rows = list(zip(users, events, strict=True))
        return list(map(bool, self._call_buckets(users, rows, call, self._redis.write)))

    def add_lists(self, lists: Sequence[ListRecord]) -> None:
        def call(bucket: Bucket, some: Sequence[tuple[int, float, bytes]]) -> Call:
            keys = [*_BUCKET_KEYS, *(f"lists:{user}" for user, _, _ in some)]
            return bucket.script(scripts.ADD_LISTS, keys, chain(*some))

        rows = [(key_of(record.user_id), record.ts, records.encode(record)) for record in lists]
        self._call_buckets([row[0] for row in rows], rows, call, self._redis.write)

    def users(self, user_ids: Sequence[str]) -> list[UserState]:
        states = self._states(list(map(key_of, user_ids)))
        return [UserState.from_digits(*state.decode().split("|")) if state else NOBODY for state in states]

    def _states(self, users: list[int]) -> list[bytes | None]:
        return self._call_buckets(users, users, Bucket.states, self._redis.read)

    def erase(self, user_id: str, now: float) -> None:
        user = key_of(user_id)
        keys = ["erased", "users", *keys_of_user(user)]
        until = now + records.ERASURE_QUIET_SECONDS
        self._redis.write([self._bucket(user).script(scripts.ERASE, keys, (user, until))])

    def _user_pages(self) -> Iterator[tuple[Bucket, list[int]]]:
        limit = "LIMIT", 0, USERS_PAGE
        for bucket in self._buckets:
            start = b"-"
            while users := self._read_one(bucket.call("ZRANGEBYLEX", "users", start, "+", *limit)):
                yield bucket, list(map(int, users))
                start = b"(" + users[-1]

    def _bodies(self, kind: str) -> Iterator[list[bytes]]:
        for bucket, users in self._user_pages():
            replies = self._redis.read([bucket.call("ZRANGE", f"{kind}:{user}", 0, -1) for user in users])
            yield [body for bodies in replies for body in bodies]

    def events(self) -> Iterator[list[Event]]:
        return (list(map(records.decode_event, bodies)) for bodies in self._bodies("events"))

    def lists(self) -> Iterator[list[ListRecord]]:
        return (list(map(records.decode_list, bodies)) for bodies in self._bodies("lists"))

    def expire(self, before: float) -> None:
        older = "-inf", f"({before}"
        for bucket, users in self._user_pages():
            keys = ["users", *chain.from_iterable(map(keys_of_user, users))]
            self._redis.write([bucket.script(scripts.EXPIRE, keys, (before, *users))], repeatable=True)
        for bucket in self._buckets:
            while old := self._read_one(bucket.call("ZRANGEBYSCORE", "seen", *older, "LIMIT", 0, PAGE)):
                self._delete_event_ids(bucket, old)

    def _delete_event_ids(self, bucket: Bucket, fingerprints: list[bytes]) -> None:
        self._redis.write([bucket.call("ZREM", "seen", *fingerprints)], repeatable=True)

    def append(self, topic: str, entries: Sequence[tuple[str, bytes]], once: bool = False) -> None:
        self._redis.write([journal_call(scripts.APPEND, topic, chain([int(once)], *entries))])

    def read(self, topic: str, after: int = 0, limit: int = 1000) -> list[Entry]:
        found = self._read_one(journal_call(scripts.READ, topic, (after, limit), "EVAL_RO"))
        return [Entry(sequence, key.decode(), body) for sequence, key, body in found]

    def squash(self, topic: str, through: int, body: bytes) -> None:
        self._redis.write([journal_call(scripts.SQUASH, topic, (through, body))])

    def close(self) -> None:
        self.nodes.close()

    def tombstones(self, kind: Tombstone) -> Iterator[list[tuple[Any, Any]]]:
        command, typed = ("ZSCAN", bytes.decode) if kind == "seen" else ("HSCAN", int)
        for bucket in self._buckets:
            cursor: bytes | None = None
            while cursor != b"0":
                cursor, found = self._read_one(bucket.call(command, kind, cursor or 0, "COUNT", PAGE))
                yield list(zip(map(typed, found[::2]), map(float, found[1::2]), strict=True))

    def marks(self) -> Iterator[list[Mark]]:
        for bucket, users in self._user_pages():
            found = []
            hashes = self._redis.read([bucket.call("HGETALL", f"marks:{user}") for user in users])
            for user, words in zip(users, hashes, strict=True):
                for field, value in batched(map(bytes.decode, words), 2, strict=True):
                    ts, order = value.split(" ")
                    found.append(
                        (order, Mark(user, _MARK_KINDS[field[0]], field[1:], float(ts), bool(order)))
                    )
            yield [mark for _, mark in sorted(found)]

    def topics(self) -> list[str]:
        tags = {key["tag"] for keys in self._keys("evenrank:{journal:*}:order") for key in keys}
        return [tag.removeprefix("journal:") for tag in sorted(tags)]

    def is_empty(self) -> bool:
        journals = (self.read(topic, 0, 1) for topic in (ITEMS, CONTROL))
        return not (any(journals) or any(self._user_pages()) or any(self.tombstones("erased")))

    def restore(self, kind: Tombstone, pairs: Sequence[tuple[Any, Any]]) -> None:
        if kind == "seen":
            calls = [self._bucket(int(key, 16)).call("ZADD", "seen", "NX", ts, key) for key, ts in pairs]
        else:
            calls = [self._bucket(user).call("HSET", "erased", user, until) for user, until in pairs]
        self._redis.write(calls, repeatable=True)

    def restore_marks(self, marks: Sequence[Mark]) -> None:
        by_user = defaultdict(list)
        for mark in marks:
            by_user[mark.user].append(mark)
        self._redis.write([self._restore_call(user, own) for user, own in by_user.items()], repeatable=True)

    def _restore_call(self, user: int, marks: Sequence[Mark], unless_erased: bool = False) -> Call:
        words = chain.from_iterable((_field(mark), mark.ts, int(mark.active)) for mark in marks)
        keys = ["users", "writes", *keys_of_user(user, STATE_KEYS)]
        return self._bucket(user).script(scripts.RESTORE_MARKS, keys, (user, int(unless_erased), *words))

    def restore_entries(self, topic: str, entries: Sequence[Entry]) -> None:
        """They keep their sequence numbers."""
        self._redis.write([journal_call(scripts.RESTORE_ENTRIES, topic, chain(*entries))], repeatable=True)

    def _keys(self, pattern: str) -> Iterator[list[re.Match[str]]]:
        """The store's keys that match, from every shard."""
        for shard in self.nodes.topology.shards:
            cursor: bytes | None = None
            while cursor != b"0":
                scan = "SCAN", cursor or 0, "MATCH", pattern, "COUNT", PAGE
                cursor, names = self._read_one((shard.ranges[0].start, scan))
                yield [key for name in names if (key := STORE_KEY.fullmatch(name.decode(errors="replace")))]

    def clear(self, kept_topic: str | None = None) -> None:
        """Deletes what the store holds, and no other key."""
        for keys in self._keys("evenrank:*"):
            unwanted = (key for key in keys if key["tag"] != f"journal:{kept_topic}")
            self._redis.write(
                [(slot_of(key["tag"]), ("UNLINK", key[0])) for key in unwanted], repeatable=True
            )

    def destroy(self) -> None:
        """Afterwards, a folder that belongs to this store is refused."""
        self.clear()
        self._redis.write([_format_call("DEL")], repeatable=True)
        self._redis.remove()


def _field(mark: Mark) -> str:
    return mark.kind[0] + mark.item


def _format_call(command: str, *arguments: int) -> Call:
    return slot_of(_FORMAT_KEY), (command, _FORMAT_KEY, *arguments)
