"""Keeps the native libraries' thread counts as the calling program set them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

lazy import faiss

# A build and an analysis each lower BLAS's thread count for the whole process, and then restore it.
# If two overlapped, the later one would restore the lowered count.
BLAS_LIMIT_LOCK = threading.Lock()


@contextmanager
def one_faiss_thread() -> Iterator[None]:
    """A search is too short to share between threads. The setting is the calling thread's own."""
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)
