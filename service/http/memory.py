"""Keeps a worker's memory level. glibc holds on to what a large batch or a replaced snapshot has freed."""

import asyncio
import ctypes

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "malloc_trim")


def share_one_heap() -> None:
    """Before any thread starts. The free end of a thread's own heap could not be given back."""
    if _IS_GLIBC:
        _libc.mallopt(_M_ARENA_MAX, 1)


async def release_memory() -> None:
    if _IS_GLIBC:
        await asyncio.to_thread(_libc.malloc_trim, 0)
