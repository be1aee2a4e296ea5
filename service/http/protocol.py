"""uvicorn's HTTP protocol, with a short way to the gate for lists. ASGI alone would cost a third of their time."""

import asyncio
import socket
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, cast

import msgspec
from httptools import HttpParserError, HttpParserUpgrade
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from service.http.errors import Overloaded, answer_to
from service.http.gate import Gate, headers_of
from service.http.list_head import ListHead, list_head

ACCEPTED_AT_ONCE = 16
_CLOSE = [(b"connection", b"close")]


def _response(status: int, content: bytes, more_headers: list[tuple[bytes, bytes]]) -> bytes:
    head = b"\r\n".join(map(b": ".join, headers_of(status, content) + more_headers))
    return b"%b%b\r\n\r\n%b" % (STATUS_LINE[status], head, content)


_BUSY = _response(503, msgspec.json.encode(answer_to(Overloaded())[1]), [])


class _Exchange:
    """A list request in flight, with what uvicorn reads and sets on one of its own to drain and to pipeline."""

    response_started = response_complete = disconnected = False
    message_event = asyncio.Event()  # nobody waits for it
    body = b""

    def __init__(self, protocol: ListProtocol, head: ListHead) -> None:
        self._protocol, self.head, self.keep_alive = protocol, head, head.keep_alive

    def send(self, status: int, content: bytes) -> None:
        protocol, self.response_complete = self._protocol, True
        if protocol.transport.is_closing():
            return
        headers = protocol.server_state.default_headers
        protocol.transport.write(_response(status, content, headers if self.keep_alive else headers + _CLOSE))
        if not self.keep_alive:
            protocol.transport.close()
        protocol.on_response_complete()


class ListProtocol(HttpToolsProtocol):
    gate: ClassVar[Gate]  # both are set by server.py
    listener: ClassVar[socket.socket]
    _arriving: _Exchange | None = None  # its body is not all here
    _mid_request = _upgrade_offered = _owes_refusal = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """libuv accepts one connection a turn, so while turns are long, callers would wait unseen for seconds."""
        super().connection_made(transport)
        worker = self.gate.worker
        if worker.settings.workers == 1 or worker.lists.behind:  # otherwise the workers take turns
            with suppress(OSError):  # no more are waiting
                for _ in range(ACCEPTED_AT_ONCE):
                    self._adopt(self.listener.accept()[0])

    def _adopt(self, connection: socket.socket) -> None:
        another = partial(ListProtocol, self.config, self.server_state, self.app_state)
        task: asyncio.Task[Any] = self.loop.create_task(
            self.loop.connect_accepted_socket(another, connection)
        )
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    def connection_lost(self, exc: Exception | None) -> None:
        """uvicorn leaves a timer, and a cycle of references that only a rare full collection would free."""
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        self.cycle = self._arriving = cast(Any, None)

    def data_received(self, data: bytes) -> None:
        if self._owes_refusal:
            self._refuse()
        if not self._mid_request and self._idle() and (head := list_head(data)):
            if self.gate.worker.lists.full and head.keep_alive and len(data) == head.size + head.body_size:
                # Unread, or refusals would crowd out the answers.
                # Not now, or callers who retry at once could keep this turn going.
                self._owes_refusal = True
                self.loop.call_soon(self._refuse)
                return
            self.cycle = self._arriving = cast(Any, _Exchange(self, head))
            data = data[head.size :]
        self._unset_keepalive_if_required()
        if self._arriving:
            data = self._take_body(self._arriving, data)
        while data:
            data = self._parse(data)

    def _take_body(self, exchange: _Exchange, data: bytes) -> bytes:
        """Returns what comes after it."""
        missing = exchange.head.body_size - len(exchange.body)
        exchange.body += data[:missing]
        if len(data) >= missing:
            self._arriving = None
            self.gate.take_list_request(exchange.head.headers, exchange.body, exchange.send)
        return data[missing:]

    def _refuse(self) -> None:
        if self._owes_refusal and not self.transport.is_closing():
            self.transport.write(_BUSY)
            self.gate.worker.metrics.shed()
        self._owes_refusal = False

    def _parse(self, data: bytes) -> bytes:
        """Returns what has to be parsed again.

        Java's client and `curl --http2` offer an upgrade to HTTP/2. The parser then skips the body, so the request
        is put to it once more without the offer.
        """
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as stop:
            if self._upgrade_offered:
                kept = (b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
                head = b"%b %b HTTP/1.1\r\n%b\r\n" % (self.parser.get_method(), self.url, b"".join(kept))
                return head + data[stop.args[0] :]
        except HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        return b""

    def _idle(self) -> bool:
        return (self.cycle is None or self.cycle.response_complete) and not self.flow.write_paused

    def on_message_begin(self) -> None:
        self._mid_request = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._upgrade_offered = self.parser.should_upgrade() and b"upgrade" in dict(self.headers)
        if not self._upgrade_offered:
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._mid_request = False
        if not self._upgrade_offered:
            super().on_message_complete()
