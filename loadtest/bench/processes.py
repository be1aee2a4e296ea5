"""Commands and servers as real processes: where they run, how long they take, what memory they hold."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple

import psutil
import redis

from evenrank.loadtest.bench.load import answers, drive, encode
from evenrank.loadtest.bench.report import Missing

EVENRANK = str(Path(sys.executable).with_name("evenrank"))
ALL_CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, LOAD_CORE = ALL_CORES[:1], ALL_CORES[-1:]
START_SECONDS = 300
READY = encode("/readyz", method="GET")
# A child's peak memory starts at its parent's, so a command is started by a process that holds nothing.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
code = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
sys.exit(code)
"""


class Cost(NamedTuple):
    seconds: float
    peak_mb: float  # of the largest process, mapped files included


@contextmanager
def on_cores(cores: Iterable[int]) -> Iterator[None]:
    """Holds for this thread, and for the processes that it starts meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _environment(redis_url: str) -> dict[str, str]:
    """Default settings, and never the caller's own store."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("EVENRANK_")}
    return kept | {"EVENRANK_REDIS_URL": redis_url, "TQDM_DISABLE": "1"}


def cost_of(*command: Any, redis_url: str = "") -> Cost:
    """Runs a command to its end, on all cores."""
    words = list(map(str, command))
    with on_cores(ALL_CORES):
        done = subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, *words],
            capture_output=True,
            text=True,
            env=_environment(redis_url),
        )
    if done.returncode:
        raise RuntimeError(f"`{' '.join(words)}` failed: {done.stderr[-2000:]}")
    return Cost(*map(float, done.stdout.split()))


@dataclass
class Server:
    port: int
    process: psutil.Process
    log: Path
    start_seconds: float

    def resident_mb(self) -> float:
        return self.process.memory_info().rss / 1e6

    def readiness(self) -> Any:
        return answers(self.port, [READY], 1)[0]


def private_mb(process: psutil.Process) -> float:
    """Resident memory that no file backs, and so no other worker shares."""
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 1e6


def wait_until(check: Callable[[], Any], what: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        with suppress(ConnectionError, TimeoutError, redis.ConnectionError):
            if check():
                return
        time.sleep(0.01)
    raise TimeoutError(f"waited {START_SECONDS} s for {what}")


def _answers_http(port: int) -> bool:
    return not drive(port, [READY], connections=1).failures()


@contextmanager
def serving(
    command: Sequence[Any],
    cores: Iterable[int] = SERVER_CORE,
    redis_url: str = "",
    ready: Callable[[int], Any] = _answers_http,
) -> Iterator[Server]:
    """Starts a command that takes `--port`, and ends it afterwards."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    words = [*map(str, command), "--port", str(port)]
    with NamedTemporaryFile() as output:
        log, started = Path(output.name), time.perf_counter()
        with on_cores(cores):
            process = subprocess.Popen(
                words, stdout=output, stderr=output, env=_environment(redis_url), process_group=0
            )
        try:
            wait_until(lambda: process.poll() is not None or ready(port), words[0])
            if process.poll() is not None:
                raise RuntimeError(f"`{' '.join(words)}` failed: {log.read_text()[-2000:]}")
            yield Server(port, psutil.Process(process.pid), log, time.perf_counter() - started)
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def redis_program() -> str:
    if program := shutil.which("redis-server"):
        return program
    raise Missing("redis-server is not on PATH")


@contextmanager
def redis_in(folder: Path) -> Iterator[str]:
    """The address of a Redis that syncs every write. It shares the load's core, as a store is not the worker."""
    program = redis_program()
    folder.mkdir(exist_ok=True)
    durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    command = [program, "--bind", "127.0.0.1", "--dir", folder, *durable]
    with serving(
        command, LOAD_CORE, ready=lambda port: redis.Redis.from_url(f"redis://127.0.0.1:{port}").ping()
    ) as server:
        yield f"redis://127.0.0.1:{server.port}"
