"""uvicorn's HTTP protocol, with two shortcuts that ASGI does not allow."""

import asyncio
import re
from typing import Any, ClassVar, cast

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from service.http.answers import BUSY
from service.http.worker import Worker

_BODY = msgspec.json.encode(BUSY)
_REFUSAL = (
    b"HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nretry-after: 1\r\n"
    b"content-length: %d\r\n\r\n%b" % (len(_BODY), _BODY)
)
_LIST_REQUEST = re.compile(
    rb"POST /related-items HTTP/1\.1\r\n(?:.+\r\n)*?(?i:content-length): *(\d{1,7})\r\n"
)


class _OneWrite:
    """A transport that holds an answer's head for its body: one system call and one packet, not two."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._head and data.startswith(b"HTTP/1.1 200"):
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""

    def flush(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class ShortcutProtocol(HttpToolsProtocol):
    worker: ClassVar[Worker]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._writer = _OneWrite(transport)
        self.transport = cast(asyncio.Transport, self._writer)
        self._between_requests = True

    def on_message_begin(self) -> None:
        self._between_requests = False
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._between_requests = True
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._writer.flush()  # an answer to HEAD has no body
        super().on_response_complete()

    def data_received(self, data: bytes) -> None:
        """Past capacity, a list request is refused unparsed. Refusals would otherwise crowd out the answers."""
        if len(self.tasks) > self.worker.lists.capacity and self._is_one_list_request(data):
            self._writer.write(_REFUSAL)
            self.worker.metrics.shed()
        else:
            super().data_received(data)

    def _is_one_list_request(self, data: bytes) -> bool:
        idle = self._between_requests and (self.cycle is None or self.cycle.response_complete)
        body_start = data.find(b"\r\n\r\n", 0, 8192) + 4
        head = _LIST_REQUEST.match(data, 0, body_start) if idle and not self.flow.write_paused else None
        return head is not None and body_start + int(head[1]) == len(data)
