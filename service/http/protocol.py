"""uvicorn's HTTP protocol, with a short way to the gate for lists. ASGI alone would cost a third of their time."""

import asyncio
from typing import Any, ClassVar, cast

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from service.http.gate import LISTS, Gate, headers_of

_URL = LISTS.encode()
MAX_BODY = 1 << 16  # held before the caller's key is checked; a larger one takes the usual way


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
        headers = headers_of(status, content) + protocol.server_state.default_headers
        if not self.keep_alive:
            headers.append((b"connection", b"close"))
        head = b"\r\n".join(map(b": ".join, headers))
        protocol.transport.write(b"%b%b\r\n\r\n%b" % (STATUS_LINE[status], head, content))
        if not self.keep_alive:
            protocol.transport.close()
        protocol.on_response_complete()


class ListProtocol(HttpToolsProtocol):
    gate: ClassVar[Gate]
    _exchange: _Exchange | None = None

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
            and (self.cycle is None or self.cycle.response_complete)
            and not (self.expect_100_continue or parser.should_upgrade() or self.flow.write_paused)
        )

    def on_body(self, body: bytes) -> None:
        if self._exchange:
            self._exchange.body += body
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if exchange := self._exchange:
            self.gate.take_list_request(self._headers, exchange.body, exchange.send)
        else:
            super().on_message_complete()
