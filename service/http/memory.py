"""Returns freed memory to the system. glibc would keep what a large batch or an old snapshot had used."""

import asyncio
import ctypes

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "malloc_trim")


def share_one_heap() -> None:
    """Call before any thread starts: `malloc_trim` cannot shrink the heaps that threads get by default."""
    if _IS_GLIBC:
        _libc.mallopt(_M_ARENA_MAX, 1)


async def release_memory() -> None:
    if _IS_GLIBC:
        await asyncio.to_thread(_libc.malloc_trim, 0)
