"""Connections to Redis servers, and pipelines sent to several of them at once."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from retrieval.errors import InputError

Address = tuple[str, int]
Command = tuple[Any, ...]
GRACE = 0.01  # for an answer that has arrived while this process was busy, or waiting for another


def replies_to(connection: Any, count: int, deadline: float) -> list[Any]:
    """An error that Redis answers with is a reply like any other. A lost connection is raised."""
    replies: list[Any] = []
    for _ in range(count):
        try:
            replies.append(connection.read_response(timeout=max(GRACE, deadline - time.monotonic())))
        except redis.ResponseError as error:
            replies.append(error.with_traceback(None))
    return replies


class Links:
    def __init__(self, url: str) -> None:
        try:
            self._options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
        except ValueError as error:
            raise InputError(f"redis_url (EVENRANK_REDIS_URL) is not usable: {error}") from None
        self._kind = self._options.pop("connection_class", redis.Connection)
        self.seed: Address = self._options.get("host", "localhost"), self._options.get("port", 6379)
        self._idle: dict[tuple[Address, float], deque[Any]] = defaultdict(deque)

    @contextmanager
    def to(self, address: Address, timeout: float) -> Iterator[Any]:
        """A connection for the caller alone, who must read every reply or disconnect it."""
        idle = self._idle[address, timeout]
        try:
            connection = idle.pop()
        except IndexError:
            connection = self._new(address, timeout)
        try:
            yield connection
        except BaseException:
            connection.disconnect()
            raise
        finally:
            idle.append(connection)

    def _new(self, address: Address, timeout: float) -> Any:
        place = {} if address == self.seed else {"host": address[0], "port": address[1]}
        # No retries here: only the caller knows whether a command may be repeated.
        own = {"socket_timeout": timeout, "socket_connect_timeout": timeout, "retry": Retry(NoBackoff(), 0)}
        try:
            return self._kind(**self._options | place | own | {"protocol": 2, "driver_info": None})
        except TypeError as error:
            raise InputError(f"redis_url (EVENRANK_REDIS_URL) has an unknown option: {error}") from None

    def call(self, address: Address, timeout: float, *command: Any) -> Any:
        with self.to(address, timeout) as connection:
            send(connection, [command])
            return connection.read_response()

    def close(self) -> None:
        for idle in list(self._idle.values()):
            while idle:
                idle.pop().disconnect()


def send(connection: Any, commands: Sequence[Command]) -> None:
    try:
        stale = connection.can_read()
    except redis.ConnectionError:
        stale = True
    if stale:  # the server closed it while it lay idle
        connection.disconnect()
    connection.send_packed_command([b"".join(map(hiredis.pack_command, commands))], check_health=False)
