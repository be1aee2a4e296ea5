"""Measures a JSON body, and each entry of its batch, without parsing it or judging whether it is valid."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

# The columns of the result.
END = 0  # where the comma or bracket after an entry is; in row 0, where the bracket that opens the batch is
BYTES = 1  # not counting whitespace
MEMBERS = 2  # fields, lists and objects
NUMBERS = 3  # commas in a list directly in an entry, which in a valid body is its embedding
VALUES = 4  # other commas; a comma stands for the field or list member that follows it
TEXT = 5  # bytes of the strings that are all ASCII
WIDE_TEXT = 6  # bytes of other strings, where one emoji makes Python use four bytes for every character

_QUOTE, _BACKSLASH, _COMMA, _COLON, _SPACE, _U = b'"\\,: u'
_OPEN_LIST, _CLOSE_LIST, _OPEN_OBJECT, _CLOSE_OBJECT = b"[]{}"
_IN_BODY, _IN_BATCH, _IN_EMBEDDING = 1, 2, 4  # depths of nesting


def measure(body: bytearray, batch: str, max_entries: int) -> NDArray[np.int64]:
    """Row 0 measures everything outside the list named `batch`. Each later row measures one entry of it.

    It stops at the first entry past `max_entries`.
    """
    name = np.frombuffer(bytearray(f'"{batch}"'.encode() if batch else b""), np.uint8)
    sizes = np.zeros((max_entries + 2, WIDE_TEXT + 1), np.int64)
    return sizes[: 1 + _measure(np.frombuffer(body, np.uint8), name, sizes)]


@njit(cache=True, inline="always")
def _string_end(text: NDArray[np.uint8], at: int) -> tuple[int, bool]:
    """The offset after the closing quote, and whether the string may hold characters past ASCII."""
    wide = False
    while at < len(text) and text[at] != _QUOTE:
        if text[at] == _BACKSLASH and at + 1 < len(text):
            at += 1
            wide |= text[at] == _U
        wide |= text[at] > 127
        at += 1
    return at + 1, wide


@njit(cache=True)
def _measure(text: NDArray[np.uint8], name: NDArray[np.uint8], sizes: NDArray[np.int64]) -> int:
    """Fills in `sizes`, and returns the number of entries."""
    at = depth = row = entries = 0
    after_name = in_list = False
    while at < len(text) and entries < len(sizes) - 1:
        byte, start = text[at], at
        at += 1
        if byte <= _SPACE:
            continue
        if byte == _QUOTE:
            at, wide = _string_end(text, at)
            sizes[row, WIDE_TEXT if wide else TEXT] += at - start
            if depth == _IN_BODY:
                after_name = np.array_equal(text[start:at], name)
        elif row and depth == _IN_BATCH and byte in (_COMMA, _CLOSE_LIST, _CLOSE_OBJECT):
            sizes[row, END] = start
            if byte == _COMMA:
                row = entries = entries + 1
            else:
                row, depth = 0, _IN_BODY
            continue
        elif byte == _COMMA:
            sizes[row, NUMBERS if row and depth == _IN_EMBEDDING and in_list else VALUES] += 1
        elif byte == _COLON:
            sizes[row, MEMBERS] += 1
        elif byte in (_OPEN_LIST, _OPEN_OBJECT):
            depth += 1
            sizes[row, MEMBERS] += 1
            if depth == _IN_EMBEDDING:
                in_list = byte == _OPEN_LIST
            elif depth == _IN_BATCH and byte == _OPEN_LIST and after_name and not entries:
                sizes[0, END] = start
                row = entries = 1
                continue
        elif byte in (_CLOSE_LIST, _CLOSE_OBJECT):
            depth -= 1
        sizes[row, BYTES] += at - start
    if row:  # the text ends inside the batch
        sizes[row, END] = len(text)
    return entries
