"""A cursor carries the keys of the items already shown, so that any worker can go on from it."""

import base64
import binascii
import os
import zlib
from typing import NamedTuple

import numpy as np

from evenrank.catalog.keys import NO_KEYS, Keys
from evenrank.engine.queries import Query
from evenrank.errors import InputError

_VERSION = b"\x01"


class Cursor(NamedTuple):
    request_id: str
    shown: Keys

    def encode(self, query: Query) -> str:
        body = _VERSION + bytes.fromhex(self.request_id) + self.shown.tobytes()
        return base64.urlsafe_b64encode(_checksum(body, query) + body).decode()


def cursor_of(query: Query) -> Cursor:
    if query.cursor is None:
        return Cursor(os.urandom(16).hex(), NO_KEYS)
    try:
        packed = base64.urlsafe_b64decode(query.cursor.encode())
    except binascii.Error:
        packed = b""
    body = packed[4:]
    if packed[:5] != _checksum(body, query) + _VERSION or len(body) % 8 != 1 or len(body) < 17:
        raise InputError(
            "the cursor does not belong to this request; send the same request with its next_cursor"
        )
    return Cursor(body[1:17].hex(), np.frombuffer(body[17:], np.int64).copy())


def _checksum(body: bytes, query: Query) -> bytes:
    """Catches a cursor that was cut short, or sent with another focal item or user."""
    return zlib.crc32(body + f"{query.item_id}\0{query.user_id}".encode()).to_bytes(4)
