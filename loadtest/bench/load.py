"""An HTTP load generator for loopback: requests encoded beforehand, keep-alive connections, one thread."""

import math
import os
import resource
import selectors
import socket
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import msgspec
import numpy as np
from httptools import HttpResponseParser

UNANSWERED = 0  # the status of a request whose connection closed, or whose answer never came
TIMER_RESOLUTION = 0.002  # a shorter wait is spun, as a late timer would count as the server's latency


def encode(path: str, body: Any = None, method: str = "POST") -> bytes:
    content = b"" if body is None else msgspec.json.encode(body)
    head = f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content


@dataclass
class Load:
    """What became of each request, in the order of sending."""

    seconds: float
    due: list[float] = field(default_factory=list)  # from the start
    latencies: list[float] = field(default_factory=list)
    statuses: list[int] = field(default_factory=list)
    bodies: list[bytes] = field(default_factory=list)  # empty unless kept

    def rate(self) -> float:
        """Answers with status 200 a second, leaving out those that came after the end."""
        in_time = np.add(self.due, self.latencies) <= self.seconds
        return float((in_time & np.equal(self.statuses, 200)).sum() / self.seconds)

    def milliseconds(self, percentile: float) -> float:
        return float(np.percentile(self.latencies, percentile, method="higher") * 1000)

    def failures(self) -> Counter[int]:
        return Counter(status for status in self.statuses if status != 200)

    def checked(self) -> Load:
        if failures := self.failures():
            example = self.bodies[self.statuses.index(next(iter(failures)))]
            raise RuntimeError(f"of {len(self.due):,} requests, some got {dict(failures)}: {example[:300]!r}")
        return self


class _Connection:
    def __init__(self, port: int, patience: float) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), patience)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.parser = HttpResponseParser(self)
        self.request: int | None = None
        self.body, self.status = b"", UNANSWERED

    def on_body(self, part: bytes) -> None:
        self.body += part

    def on_message_complete(self) -> None:
        self.status = self.parser.get_status_code()


class _Pool:
    def __init__(self, port: int, patience: float) -> None:
        self._port, self._patience, self._selector = port, patience, selectors.DefaultSelector()
        self.idle: deque[_Connection] = deque()
        self.busy = 0

    def connect(self) -> None:
        connection = _Connection(self._port, self._patience)
        self._selector.register(connection.socket, selectors.EVENT_READ, connection)
        self.idle.append(connection)

    def send(self, number: int, request: bytes) -> None:
        connection = self.idle.popleft()
        connection.request, connection.body, connection.status = number, b"", UNANSWERED
        self.busy += 1
        with suppress(ConnectionError):  # the next read finds it closed
            connection.socket.sendall(request)

    def receive(self, wait: float) -> Iterable[tuple[int, int, bytes]]:
        """The number, status and body of each request that ends within `wait` seconds."""
        for key, _ in self._selector.select(wait):
            connection: _Connection = key.data
            try:
                data = connection.socket.recv(1 << 16)
            except ConnectionError:
                data = b""
            number = connection.request
            if data:
                connection.parser.feed_data(data)
                if connection.status == UNANSWERED:
                    continue
                connection.request = None
                self.idle.append(connection)
            else:
                self._selector.unregister(connection.socket)
                connection.socket.close()
                if number is None:
                    self.idle.remove(connection)
                self.connect()
            if number is not None:
                self.busy -= 1
                yield number, connection.status, connection.body

    def close(self) -> None:
        for key in self._selector.get_map().values():
            key.data.socket.close()
        self._selector.close()


def drive(
    port: int,
    requests: Iterable[bytes],
    seconds: float = math.inf,
    rate: float | None = None,
    connections: int = 32,
    keep: bool = True,
    patience: float = 30,
) -> Load:
    """Send until the requests or the seconds run out, and wait up to `patience` for the last answers.

    With no `rate`, each connection sends again as soon as it is answered, which finds the capacity. With one,
    requests fall due evenly whatever the server does, and latency runs from when each was due, so a stall
    counts against every request that it held up. What is still unsent at the end counts as unanswered.
    """
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    load, waiting = Load(seconds), iter(requests)

    def add(due: float) -> int:
        load.due.append(due)
        load.latencies.append(math.inf)
        load.statuses.append(UNANSWERED)
        load.bodies.append(b"")
        return len(load.due) - 1

    with closing(_Pool(port, patience)) as pool:
        for _ in range(connections):
            pool.connect()
        request, started, progress = next(waiting, None), perf_counter(), 0.0
        while request is not None or pool.busy:
            now = perf_counter() - started
            if now > seconds + patience or (pool.busy and now > progress + patience):
                break
            due = len(load.due) / rate if rate else now
            if due >= seconds:
                request = None
            if request is not None and pool.idle and due <= now:
                pool.send(add(due), request)
                request, progress = next(waiting, None), now
                continue
            wait = due - now - TIMER_RESOLUTION if request is not None and pool.idle else 0.01
            if wait <= 0:
                os.sched_yield()  # a store may share this core
            for number, status, body in pool.receive(max(wait, 0)):
                progress = perf_counter() - started
                load.latencies[number], load.statuses[number] = progress - load.due[number], status
                if keep or status not in (200, 503):
                    load.bodies[number] = body
    while rate and request is not None and len(load.due) / rate < seconds:
        add(len(load.due) / rate)
        request = next(waiting, None)
    if math.isinf(seconds):
        load.seconds = perf_counter() - started
    return load


def answers(port: int, requests: Iterable[bytes], connections: int = 8) -> list[Any]:
    return list(map(msgspec.json.decode, drive(port, requests, connections=connections).checked().bodies))
