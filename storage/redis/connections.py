"""Connections to Redis servers, and pipelines sent to several of them at once."""

import re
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

from evenrank.errors import InputError

Address = tuple[str, int]
Command = tuple[Any, ...]
_PLAIN = {"protocol": 2, "driver_info": None, "socket_read_size": 1 << 17}  # no handshake; few reads
MIN_READ_SECONDS = 0.01  # even past the deadline, as the reply may have arrived while this process was busy
# Changing a socket's timeout costs two system calls, so it is left alone if this share of it still remains.
KEEP_TIMEOUT_SHARE = 0.95
FRESH_SECONDS = 0.05  # a connection that was used so recently is taken to be open
_BAD_URL = (
    "the Redis URL (EVENRANK_REDIS_URL) is not usable; write it as redis://USER:PASSWORD@HOST:PORT/DB, "
    "with no unknown option, and percent-encode the password: / is %2F, ? is %3F, # is %23 and [ is %5B"
)


def replies_to(connection: Any, count: int, deadline: float) -> list[Any]:
    """Redis's error replies are returned as exception objects. A lost connection raises."""
    replies: list[Any] = []
    for _ in range(count):
        left = deadline - time.monotonic()
        try:
            if KEEP_TIMEOUT_SHARE < left / connection.socket_timeout <= 1:
                replies.append(connection.read_response())
            else:
                replies.append(connection.read_response(timeout=max(MIN_READ_SECONDS, left)))
        except redis.ResponseError as error:
            replies.append(error.with_traceback(None))
    return replies


def _options_of(url: str) -> dict[str, Any]:
    """No part of the URL goes into an error: in a malformed one, any part may be the password."""
    # A password with / ? or # ends the host early, and its rest is read as a port, a path or a query.
    split = re.match(r"(?i)rediss?://[^/?#]*+(.*@.*)", url, re.DOTALL)
    if not split or re.fullmatch(r"(/\d*)?\?\w+=[^#]*", split[1]):
        with suppress(ValueError):
            options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
            return options
    raise InputError(_BAD_URL)


class Connections:
    def __init__(self, url: str) -> None:
        self._options = _options_of(url)
        self._kind = self._options.pop("connection_class", redis.Connection)
        self.seed: Address = self._options.get("host", "localhost"), self._options.get("port", 6379)
        self._idle: dict[tuple[Address, float], deque[tuple[Any, float]]] = defaultdict(deque)

    def take(self, address: Address, timeout: float) -> Any:
        """A connection for one caller, who must give it back only after reading every reply."""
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
        except TypeError:
            raise InputError(_BAD_URL) from None

    def call(self, address: Address, timeout: float, *command: Any) -> Any:
        send(connection := self.take(address, timeout), [command])
        reply = replies_to(connection, 1, time.monotonic() + timeout)[0]
        self.give_back(address, timeout, connection)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def count_replicas(self, address: Address, timeout: float) -> int:
        """Those that are connected to that primary and have their first copy of its data."""
        with suppress(redis.ResponseError):
            role = self.call(address, timeout, "ROLE")
            return len(role[2]) if role[0] == b"master" else 0
        # An ACL denies ROLE. On a connection that has written nothing, WAIT counts every such replica.
        connection = self._new(address, timeout)
        try:
            send(connection, [("WAIT", 0, 1)])
            count = replies_to(connection, 1, time.monotonic() + timeout)[0]
        finally:
            connection.disconnect()
        return count if isinstance(count, int) else 0

    def close(self) -> None:
        """Closes the idle connections. A later call opens new ones."""
        for idle in list(self._idle.values()):
            with suppress(IndexError):  # another thread may take the last one
                while True:
                    idle.pop()[0].disconnect()


def send(connection: Any, commands: Sequence[Command]) -> None:
    connection.send_packed_command([b"".join(map(hiredis.pack_command, commands))], check_health=False)
