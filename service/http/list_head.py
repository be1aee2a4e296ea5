"""Knows the head of a list request that can take the short way. Callers repeat theirs, so it is parsed once."""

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


class _Headers(Headers):
    def on_header(self, name: bytes, value: bytes) -> None:
        self[name.lower()] = value


@lru_cache(maxsize=256)
def _parsed(head: bytes) -> ListHead | None:
    parser = HttpRequestParser(headers := _Headers())
    try:
        parser.feed_data(head)
    except (HttpParserError, HttpParserUpgrade):
        return None
    body_size = int(headers.get(b"content-length", 0))
    if not 0 < body_size < MAX_BODY or b"expect" in headers:
        return None
    return ListHead(len(head), headers, body_size, parser.should_keep_alive())
