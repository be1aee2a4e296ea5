"""A table that a replica's workers share, with a row for each.

The table is a memory-mapped file that has no name, so cleaning the temporary folder cannot delete it.
"""

import fcntl
import mmap
import os
import tempfile
from multiprocessing.reduction import DupFd
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


class SharedRows:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @classmethod
    def create(cls) -> Self:
        with tempfile.TemporaryFile() as file:
            return cls(os.dup(file.fileno()))

    def __getstate__(self) -> Any:
        """Pickling passes the open file to a worker process that is being started."""
        return DupFd(self._descriptor)

    def __setstate__(self, inherited: Any) -> None:
        self._descriptor = inherited.detach()

    def add(self, row: np.dtype[np.void]) -> NDArray[np.void]:
        """Adds a row of zeros for one worker. The row stays if the worker dies, so counters never fall."""
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        try:
            start = os.fstat(self._descriptor).st_size
            os.ftruncate(self._descriptor, start + row.itemsize)
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
        return np.frombuffer(
            mmap.mmap(self._descriptor, start + row.itemsize, trackfd=False), row, offset=start
        )

    def read(self, row: np.dtype[np.void]) -> NDArray[np.void]:
        return np.frombuffer(os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0), row)

    def close(self) -> None:
        os.close(self._descriptor)
