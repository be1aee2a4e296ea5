"""Knows the head of a list request that can take the short way. Callers repeat theirs, so it is parsed once."""

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from service.http.gate import LISTS, Headers

MAX_HEAD = 1 << 13
MAX_BODY = 1 << 16  # held before the caller's key is checked; a larger one takes the usual way
_FIRST_LINE, _END = f"POST {LISTS} HTTP/1.1\r\n".encode(), b"\r\n\r\n"


class ListHead(NamedTuple):
    size: int
    headers: Headers
    body_size: int
    keep_alive: bool


def list_head(data: bytes) -> ListHead | None:
    """If `data` starts with a whole one."""
    end = data.find(_END, 0, MAX_HEAD) if data.startswith(_FIRST_LINE) else -1
    return _parsed(data[: end + len(_END)]) if end > 0 else None


class _Reader:
    def __init__(self) -> None:
        self.parser, self.headers, self.keep_alive = HttpRequestParser(self), Headers(), False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.keep_alive = self.parser.should_keep_alive()


@lru_cache(maxsize=256)
def _parsed(head: bytes) -> ListHead | None:
    reader = _Reader()
    try:
        with suppress(HttpParserUpgrade):  # Java's client offers HTTP/2 with every request
            reader.parser.feed_data(head)
    except HttpParserError:
        return None
    finally:
        del reader.parser  # they refer to each other
    body_size = int(reader.headers.get(b"content-length", 0))
    if not 0 < body_size < MAX_BODY or b"expect" in reader.headers:
        return None
    return ListHead(len(head), reader.headers, body_size, reader.keep_alive)
