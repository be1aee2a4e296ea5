"""The store in Redis, shared by any number of replicas."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import redis
import structlog
from redis.backoff import NoBackoff
from redis.retry import Retry

from retrieval.errors import InputError, Unavailable
from retrieval.keys import key_of
from service.stores import records
from service.stores import redis_scripts as scripts
from service.stores.base import Entry
from service.stores.records import NOBODY, Event, ListRecord, UserState

PREFIX = "evenrank:{0}:"
log = structlog.get_logger()


@contextmanager
def _reaching_redis() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        # A pipeline's error quotes the command, which holds user data; the cause comes last.
        cause = str(error).rpartition("caused error: ")[2]
        raise Unavailable(f"Redis cannot be used: {cause}") from None


class RedisStore:
    remote = True

    def __init__(self, url: str, timeout: float) -> None:
        self._timeout = timeout
        try:
            # No retries: the caller is told, and a hanging server costs one timeout.
            self._redis: Any = redis.Redis.from_url(
                url, socket_timeout=timeout, socket_connect_timeout=timeout, retry=Retry(NoBackoff(), 0)
            )
        except ValueError as error:
            raise InputError(f"redis_url (EVENRANK_REDIS_URL) is not usable: {error}") from None
        with _reaching_redis():
            self._awaits_disk = self._check_server()
            self._redis.set("evenrank:format", records.FORMAT, nx=True)
            if (version := int(self._redis.get("evenrank:format") or 0)) > records.FORMAT:
                raise InputError(f"the data in Redis has format {version}; upgrade evenrank to read it")

    def _check_server(self) -> bool:
        """Whether a write has to wait for the disk, as the server does not do so itself."""
        info = self._redis.info()
        if info["maxmemory_policy"] != "noeviction":
            raise InputError(
                f"Redis may evict evenrank's data, as its maxmemory-policy is {info['maxmemory_policy']}; put "
                "`maxmemory-policy noeviction` in redis.conf, or run `redis-cli CONFIG SET maxmemory-policy noeviction`"
            )
        try:
            always = self._redis.config_get("appendfsync")["appendfsync"] == "always"
        except redis.ResponseError:  # hosted servers often withhold CONFIG
            always = False
        can_wait = bool(info["aof_enabled"]) and tuple(map(int, info["redis_version"].split(".")[:2])) >= (
            7,
            2,
        )
        if not (always and info["aof_enabled"]):
            effect = (
                "each write waits up to a second for the disk"
                if can_wait
                else "a crash of Redis loses writes"
            )
            log.warning(
                "redis_not_durable", effect=effect, remedy="set `appendonly yes` and `appendfsync always`"
            )
        return can_wait and not always

    def _write(self, script: str, prefix: str, *arguments: Any) -> Any:
        with _reaching_redis():
            if not self._awaits_disk:
                return self._redis.eval(script, 1, prefix, *arguments)
            pipeline = self._redis.pipeline(transaction=False).eval(script, 1, prefix, *arguments)
            result, (synced, _) = pipeline.waitaof(1, 0, int(self._timeout * 900)).execute()
        if not synced:
            raise Unavailable("Redis did not get the write onto its disk in time")
        return result

    def add_events(self, events: Sequence[Event]) -> list[bool]:
        arguments: list[Any] = []
        for event in events:
            saved = event.item_digits() if event.type == "save" else ""
            hidden = event.item_digits() if event.type == "hide" else ""
            arguments += (
                key_of(event.user_id),
                event.ts,
                records.encode(event),
                event.fingerprint(),
                saved,
                hidden,
            )
        return [bool(flag) for flag in self._write(scripts.ADD_EVENTS, PREFIX, *arguments)]

    def add_lists(self, lists: Sequence[ListRecord]) -> None:
        parts = (
            part for record in lists for part in (key_of(record.user_id), record.ts, records.encode(record))
        )
        self._write(scripts.ADD_LISTS, PREFIX, *parts)

    def users(self, user_ids: Sequence[str]) -> list[UserState]:
        with _reaching_redis():
            states = self._redis.mget([f"{PREFIX}state:{key_of(user)}" for user in user_ids])
        return [UserState.from_digits(*state.decode().split("|")) if state else NOBODY for state in states]

    def erase(self, user_id: str, now: float) -> None:
        self._write(scripts.ERASE, PREFIX, key_of(user_id), now + records.ERASURE_QUIET_SECONDS)

    def _for_each_user(self, command: str, kind: str, *arguments: Any) -> Iterator[list[Any]]:
        start = b"-"
        with _reaching_redis():
            while users := self._redis.zrangebylex(f"{PREFIX}users", start, b"+", 0, 200):
                pipeline = self._redis.pipeline(transaction=False)
                for user in users:
                    pipeline.execute_command(command, f"{PREFIX}{kind}:{user.decode()}", *arguments)
                yield pipeline.execute()
                start = b"(" + users[-1]

    def events(self) -> Iterator[list[Event]]:
        for users in self._for_each_user("ZRANGE", "events", 0, -1):
            yield [records.decode_event(body) for bodies in users for body in bodies]

    def lists(self) -> Iterator[list[ListRecord]]:
        for users in self._for_each_user("ZRANGE", "lists", 0, -1):
            yield [records.decode_list(body) for bodies in users for body in bodies]

    def expire(self, before: float) -> None:
        for kind in ("lists", "events"):
            for _ in self._for_each_user("ZREMRANGEBYSCORE", kind, "-inf", f"({before}"):
                pass
        with _reaching_redis():  # a little at a time, as Redis does one thing at once
            while old := self._redis.zrangebyscore(f"{PREFIX}seen", "-inf", f"({before}", 0, 5_000):
                self._redis.zrem(f"{PREFIX}seen", *old)

    def append(self, topic: str, entries: Sequence[tuple[str, bytes]]) -> None:
        self._write(scripts.APPEND, _journal(topic), *(part for entry in entries for part in entry))

    def read(self, topic: str, after: int = 0, limit: int = 1000) -> list[Entry]:
        with _reaching_redis():
            found = self._redis.eval_ro(scripts.READ, 1, _journal(topic), after, limit)
        return [Entry(sequence, key.decode(), body) for sequence, key, body in found]

    def squash(self, topic: str, through: int, body: bytes) -> None:
        self._write(scripts.SQUASH, _journal(topic), through, body)

    def close(self) -> None:
        self._redis.close()


def _journal(topic: str) -> str:
    return f"evenrank:{{journal:{topic}}}:"
