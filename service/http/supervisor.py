"""uvicorn's supervisor, made to notice a dead worker at once."""

import socket
import time

from uvicorn.config import STARTUP_FAILURE, Config
from uvicorn.supervisors.multiprocess import Multiprocess, Process

from evenrank.logs import get_logger

PING_SECONDS = 0.25
log = get_logger(__name__)


class Supervisor(Multiprocess):
    """Pings workers briefly and repeatedly.

    uvicorn waits for a frozen worker until the health check times out, and until then notices neither a
    signal nor another worker's death.
    """

    def __init__(self, config: Config, sockets: list[socket.socket]) -> None:
        super().__init__(config, sockets)
        self._silent_since: dict[Process, float] = {}

    def keep_subprocess_alive(self) -> None:
        for number, worker in enumerate(self.processes):
            if self.should_exit.is_set():
                return
            if worker.exitcode is None and not self._has_stalled(worker):
                continue
            worker.kill()
            worker.join()
            self._silent_since.pop(worker, None)
            if worker.exitcode == STARTUP_FAILURE:  # another would fail in the same way
                self.should_exit.set()
                return
            log.error("worker_replaced", pid=worker.pid, exit_code=worker.exitcode)
            self.processes[number] = Process(self.config, self.sockets)
            self.processes[number].start()

    def _has_stalled(self, worker: Process) -> bool:
        if worker.ping(PING_SECONDS):
            self._silent_since.pop(worker, None)
            return False
        now = time.monotonic()
        return now - self._silent_since.setdefault(worker, now) > self.config.timeout_worker_healthcheck
