"""uvicorn's HTTP protocol, with a short way to the gate for lists. ASGI alone would cost a third of their time."""

import asyncio
import re
from typing import Any, ClassVar, cast

import msgspec
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from service.http.answers import answer_to
from service.http.gate import LISTS, Gate, headers_of
from service.http.list_queue import Overloaded

_URL = LISTS.encode()
MAX_BODY = 1 << 16  # held before the caller's key is checked; a larger one takes the usual way
_LIST_HEAD = re.compile(rb"POST %b HTTP/1\.1\r\n(?:.+\r\n)*?(?i:content-length): *(\d{1,7})\r\n" % _URL)


def _response(status: int, content: bytes, more_headers: list[tuple[bytes, bytes]]) -> bytes:
    head = b"\r\n".join(map(b": ".join, headers_of(status, content) + more_headers))
    return b"%b%b\r\n\r\n%b" % (STATUS_LINE[status], head, content)


_BUSY = _response(503, msgspec.json.encode(answer_to(Overloaded())[1]), [])


class _Exchange:
    """A list request in flight, with what uvicorn reads and sets on one of its own to drain and to pipeline."""

    keep_alive, response_started, response_complete, disconnected = True, False, False, False
    message_event = asyncio.Event()  # nobody waits for it
    body = b""

    def __init__(self, protocol: "ListProtocol") -> None:
        self._protocol = protocol

    def send(self, status: int, content: bytes) -> None:
        protocol, self.response_complete = self._protocol, True
        if protocol.transport.is_closing():
            return
        if self.keep_alive:
            protocol.transport.write(_response(status, content, protocol.server_state.default_headers))
        else:
            protocol.transport.write(_response(status, content, [(b"connection", b"close")]))
            protocol.transport.close()
        protocol.on_response_complete()


class ListProtocol(HttpToolsProtocol):
    gate: ClassVar[Gate]
    _exchange: _Exchange | None = None
    _mid_request = False

    def data_received(self, data: bytes) -> None:
        """Past capacity, a list request is refused unparsed. Refusals would otherwise crowd out the answers."""
        worker = self.gate.worker
        if worker.lists.full and not self._mid_request and self._idle() and _is_one_list_request(data):
            self.transport.write(_BUSY)
            worker.metrics.shed()
        else:
            super().data_received(data)

    def on_message_begin(self) -> None:
        self._mid_request = True
        super().on_message_begin()

    def _idle(self) -> bool:
        return (self.cycle is None or self.cycle.response_complete) and not self.flow.write_paused

    def on_headers_complete(self) -> None:
        self._headers = dict(self.headers)
        if self._is_plain_list_request():
            self._exchange = _Exchange(self)
            self.cycle = cast(Any, self._exchange)
        else:
            self._exchange = None
            super().on_headers_complete()

    def _is_plain_list_request(self) -> bool:
        parser = self.parser
        return (
            self.url == _URL
            and parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and int(self._headers.get(b"content-length", MAX_BODY)) < MAX_BODY
            and not (self.expect_100_continue or parser.should_upgrade())
            and self._idle()
        )

    def on_body(self, body: bytes) -> None:
        if self._exchange:
            self._exchange.body += body
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._mid_request = False
        if exchange := self._exchange:
            self.gate.take_list_request(self._headers, exchange.body, exchange.send)
        else:
            super().on_message_complete()


def _is_one_list_request(data: bytes) -> bool:
    body_start = data.find(b"\r\n\r\n", 0, 8192) + 4
    head = _LIST_HEAD.match(data, 0, body_start)
    return head is not None and body_start + int(head[1]) == len(data)
