"""Adds limits on header size, reading time and connections to uvicorn's httptools protocol.

It also keeps the body of a request that offers a protocol upgrade. A "head" is a request or status line with
its headers. uvicorn still parses, checks and answers every request.
docs/limits.md states the limits for users.
"""

import asyncio
import socket
from collections.abc import Callable, Sized
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 32 * 1024
READ_SECONDS = 10
MIN_BODY_BYTES = 64 * 1024  # a body that grows by this much in READ_SECONDS is given that long again
ACCEPTED_AT_ONCE = 64

_TOO_LARGE = b'{"detail":"the request line and headers are larger than %d bytes"}' % MAX_HEAD_BYTES
_HEAD_REFUSAL = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-type: application/json\r\n"
    b"content-length: %d\r\nconnection: close\r\n\r\n%b" % (len(_TOO_LARGE), _TOO_LARGE)
)


class _PipelineFlow(FlowControl):
    """Stops reading while pipelined requests are queued. uvicorn would let that queue grow without bound."""

    def __init__(self, transport: asyncio.Transport, pipeline: Sized) -> None:
        super().__init__(transport)
        self._pipeline = pipeline

    def resume_reading(self) -> None:
        if self.read_paused and not self._pipeline:
            super().resume_reading()


class _AnswerWriter:
    """Wraps the transport, so that an answer's head and body go out in one write.

    A worker that died between two writes would leave half an answer, which a proxy cannot retry elsewhere.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._head:
            data, self._head = self._head + data, b""
        elif data.startswith(b"HTTP/1.1 ") and not data.startswith(b"HTTP/1.1 100"):
            self._head = data
            return
        self._transport.write(data)

    def flush(self) -> None:
        """Sends the head of an answer that has no body."""
        if self._head and not self.is_closing():
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()


class LimitedProtocol(HttpToolsProtocol):
    # Set by server.py, as uvicorn takes a class and passes it no arguments of ours.
    listener: ClassVar[socket.socket]
    should_accept_more: ClassVar[Callable[[], bool]]
    max_connections: ClassVar[int]

    # This worker's connections that have yet to finish a request, the one that has waited longest first.
    _deadlines: ClassVar[dict[LimitedProtocol, asyncio.TimerHandle]] = {}
    _accepting: ClassVar[set[asyncio.Task[Any]]] = set()

    _mid_request = _upgrade_offered = _discarding = False
    _head_bytes = 0  # also counts the trailers of a chunked body, which uvicorn keeps as headers
    _body_bytes = 0  # since the deadline was set

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow, self._writer = _PipelineFlow(transport, self.pipeline), _AnswerWriter(transport)
        self._set_deadline()
        if len(self.connections) > self.max_connections:
            next(iter(self._deadlines))._abort()  # the longest waiting, which may be this one
        if LimitedProtocol.should_accept_more():
            self._accept_waiting_callers()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._clear_deadline()
        self._unset_keepalive_if_required()  # after a reset, uvicorn's timer would keep this object alive
        self.cycle = cast(Any, None)  # breaks a reference cycle, so memory is freed at once

    def _accept_waiting_callers(self) -> None:
        """libuv accepts one connection in each turn of the loop, so under load callers would wait for seconds."""
        protocol = partial(LimitedProtocol, self.config, self.server_state, self.app_state)
        with suppress(OSError):  # no more are waiting
            while len(self._accepting) < ACCEPTED_AT_ONCE:
                connection, _ = self.listener.accept()
                task = self.loop.create_task(self.loop.connect_accepted_socket(protocol, connection))
                self._accepting.add(task)
                task.add_done_callback(self._accepting.discard)

    def data_received(self, data: bytes) -> None:  # type: ignore[override]
        """Feeds the parser in parts, so that it never holds more than the limit of an unfinished head."""
        self._unset_keepalive_if_required()
        self._mid_request = True
        while data and not self._discarding:
            room = MAX_HEAD_BYTES - self._head_bytes
            part, data = data[:room], data[room:]
            self._head_bytes += len(part)
            try:
                self.parser.feed_data(part)
            except HttpParserUpgrade as stop:
                data = self._decline_upgrade() + part[stop.args[0] :] + data
            except HttpParserError:
                self.send_400_response("Invalid HTTP request received.")
                return
            if self._head_bytes >= MAX_HEAD_BYTES:
                self._refuse_head()
        if self._mid_request and self not in self._deadlines:
            self._set_deadline()

    def _decline_upgrade(self) -> bytes:
        """Returns the head without its offer, to be parsed again.

        Java's client and `curl --http2` offer an upgrade to HTTP/2, and the parser then skips their body.
        """
        if not self._upgrade_offered:  # CONNECT, after whose answer uvicorn closes the connection
            self._discarding = True
            return b""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        headers = b"".join(b"%b:%b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self.parser = HttpRequestParser(self)  # after `Connection: close`, the old one ignores all input
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, headers)

    def _refuse_head(self) -> None:
        self._discarding = True
        if self.cycle and not self.cycle.response_complete:  # the caller would read a 431 as that answer
            self._abort()
        else:  # closing while the caller still sends would reset the connection, and lose the refusal
            self.transport.write(_HEAD_REFUSAL)
            self.transport.write_eof()

    def on_message_begin(self) -> None:
        self._mid_request = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        self._upgrade_offered = self.parser.should_upgrade() and b"upgrade" in dict(self.headers)
        if not self._upgrade_offered:
            super().on_headers_complete()
            self.cycle.transport = cast("asyncio.Transport", self._writer)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if not self.cycle.response_complete:  # a refused body does not extend the deadline
            self._body_bytes += len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._upgrade_offered:
            return
        self._mid_request, self._head_bytes = False, 0
        self._clear_deadline()
        if self.cycle.response_complete:  # refused before its body came; uvicorn has dropped its idle timer
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._writer.flush()
        super().on_response_complete()

    def _set_deadline(self) -> None:
        self._body_bytes = 0
        self._deadlines[self] = self.loop.call_later(READ_SECONDS, self._at_deadline)

    def _clear_deadline(self) -> None:
        if deadline := self._deadlines.pop(self, None):
            deadline.cancel()

    def _at_deadline(self) -> None:
        owes_answer = self.pipeline or (
            self.cycle and not (self.cycle.more_body or self.cycle.response_complete)
        )
        if owes_answer or self._body_bytes >= MIN_BODY_BYTES:
            self._clear_deadline()
            self._set_deadline()
        else:
            self._abort()

    def _abort(self) -> None:
        self._clear_deadline()
        self.transport.abort()
