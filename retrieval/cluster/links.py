"""Connections to Redis servers, and pipelines sent to several of them at once."""

import time
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from retrieval.errors import InputError

Address = tuple[str, int]
Command = tuple[Any, ...]
_PLAIN = {"protocol": 2, "driver_info": None, "socket_read_size": 1 << 17}  # no handshake; few reads
GRACE = 0.01  # for an answer that has arrived while this process was busy, or waiting for another
NEARLY = 0.95  # with this share of its own timeout left, a socket keeps it, which spares two system calls
FRESH_SECONDS = 0.05  # a connection that was used so recently is taken to be open


def replies_to(connection: Any, count: int, deadline: float) -> list[Any]:
    """An error that Redis answers with is a reply like any other. A lost connection is raised."""
    replies: list[Any] = []
    for _ in range(count):
        left = deadline - time.monotonic()
        try:
            if NEARLY < left / connection.socket_timeout <= 1:
                replies.append(connection.read_response())
            else:
                replies.append(connection.read_response(timeout=max(GRACE, left)))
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
        self._idle: dict[tuple[Address, float], deque[tuple[Any, float]]] = defaultdict(deque)

    def take(self, address: Address, timeout: float) -> Any:
        """A connection for the caller alone. It is given back with every reply read, or else dropped."""
        try:
            connection, since = self._idle[address, timeout].pop()
        except IndexError:
            return self._new(address, timeout)
        if time.monotonic() - since > FRESH_SECONDS and connection.is_connected:
            with suppress(redis.ConnectionError):
                if not connection.can_read():
                    return connection
            connection.disconnect()  # the server has closed it meanwhile
        return connection

    def give_back(self, address: Address, timeout: float, connection: Any) -> None:
        self._idle[address, timeout].append((connection, time.monotonic()))

    def _new(self, address: Address, timeout: float) -> Any:
        place = {} if address == self.seed else {"host": address[0], "port": address[1]}
        # No retries here: only the caller knows whether a command may be repeated.
        own = {"socket_timeout": timeout, "socket_connect_timeout": timeout, "retry": Retry(NoBackoff(), 0)}
        try:
            return self._kind(**self._options | place | own | _PLAIN)
        except TypeError as error:
            raise InputError(f"redis_url (EVENRANK_REDIS_URL) has an unknown option: {error}") from None

    def call(self, address: Address, timeout: float, *command: Any) -> Any:
        send(connection := self.take(address, timeout), [command])
        reply = replies_to(connection, 1, time.monotonic() + timeout)[0]
        self.give_back(address, timeout, connection)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        for idle in list(self._idle.values()):
            with suppress(IndexError):  # until it is empty, whoever empties it
                while True:
                    idle.pop()[0].disconnect()


def send(connection: Any, commands: Sequence[Command]) -> None:
    connection.send_packed_command([b"".join(map(hiredis.pack_command, commands))], check_health=False)
