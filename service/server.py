"""Starts the workers under uvicorn."""

import gc
import multiprocessing
import os
import resource
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from uvicorn.config import STARTUP_FAILURE

from evenrank.engine.load_engine import marked_in_use, opened, use_one_thread
from evenrank.engine.rerank import Reranker
from evenrank.engine.settings import Settings
from evenrank.errors import InputError
from evenrank.logs import get_logger
from evenrank.service.app import create_app
from evenrank.service.http.access import require_keys_off_loopback
from evenrank.service.http.gate import Gate
from evenrank.service.http.memory import share_one_heap
from evenrank.service.http.protocol import LimitedProtocol
from evenrank.service.http.shared_rows import SharedRows
from evenrank.service.http.supervisor import Supervisor
from evenrank.service.http.worker import RerankWorker, Worker
from evenrank.service.logs import log_as_json

DRAIN_SECONDS = 20
IDLE_SECONDS = 75
STALL_SECONDS = 60  # a starting worker cannot answer its supervisor until it has imported its libraries
MAX_CONNECTIONS = 10_000  # for each worker
RESERVED_FILES = 256  # for the store, snapshots and connections that are being accepted


@dataclass
class _AppFactory:
    served: Path | Reranker
    settings: Settings
    metric_rows: SharedRows
    simulation: bool
    listener: socket.socket

    def __call__(self) -> Gate:
        log_as_json()
        use_one_thread()
        share_one_heap()
        parent = multiprocessing.parent_process()
        try:
            worker = self._new_worker()
            app = create_app(worker)
        except Exception as error:  # with any other exit code, the supervisor would restart it for ever
            if parent is None:
                raise
            get_logger(__name__).error("worker_not_started", cause=f"{type(error).__name__}: {error}")
            sys.exit(STARTUP_FAILURE)
        LimitedProtocol.listener, LimitedProtocol.max_connections = self.listener, _connection_limit()
        # Several workers that keep up accept one at a time, which spreads the connections among them.
        LimitedProtocol.should_accept_more = lambda: (
            self.settings.workers == 1 or (isinstance(worker, Worker) and worker.lists.behind)
        )
        if parent:
            threading.Thread(target=_stop_after, args=(parent,), daemon=True).start()
        sys.setswitchinterval(0.001)  # store threads get the interpreter lock back sooner from a busy loop
        gc.freeze()  # a full collection would otherwise walk all the libraries' objects, with requests waiting
        return app

    def _new_worker(self) -> Worker | RerankWorker:
        if isinstance(self.served, Reranker):
            return RerankWorker(self.served, self.settings, self.metric_rows)
        return Worker(self.served.absolute(), self.settings, self.metric_rows, self.simulation)


def _connection_limit() -> int:
    """Raises the limit on open files, often 1,024, and returns how many of them connections may take."""
    wanted = MAX_CONNECTIONS + RESERVED_FILES
    soft, hard = (
        wanted if n == resource.RLIM_INFINITY else n for n in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    if soft < wanted:
        with suppress(ValueError):  # macOS has a further limit of its own
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard), hard))
            soft = min(wanted, hard)
    return min(MAX_CONNECTIONS, max(soft - RESERVED_FILES, soft // 2))


def _stop_after(parent: multiprocessing.process.BaseProcess) -> None:
    """A worker that outlived a killed supervisor would hold the port."""
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def serve(
    served: Path | Reranker, settings: Settings, announce: Callable[[str], None], simulation: bool = False
) -> None:
    """Serves a data folder, or only a reranker, until SIGTERM or Ctrl-C. `announce` gets the bound address."""
    require_keys_off_loopback(settings)
    log_as_json()
    held = marked_in_use(served, settings) if isinstance(served, Path) else nullcontext()
    with held, _bind(settings) as listener, closing(SharedRows.create()) as metric_rows:
        factory = _AppFactory(served, settings, metric_rows, simulation, listener)
        app: Gate | _AppFactory = factory
        if settings.workers == 1:
            app = factory()
        elif isinstance(served, Path):
            with opened(served, settings):  # a mistake gets one message, not one from each worker
                pass
        config = uvicorn.Config(
            app, factory=app is factory, workers=settings.workers, loop="uvloop", http=LimitedProtocol,
            ws="none", lifespan="on", log_config=None, access_log=False, server_header=False,
            proxy_headers=False, timeout_keep_alive=IDLE_SECONDS, timeout_graceful_shutdown=DRAIN_SECONDS,
            timeout_worker_healthcheck=STALL_SECONDS,
        )  # fmt: skip
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        listener.listen(config.backlog)  # early callers wait for a worker, and are not refused
        listener.setblocking(False)
        announce(f"http://{host}:{listener.getsockname()[1]}")
        if settings.workers > 1:
            supervisor = Supervisor(config, sockets=[listener])
            supervisor.run()
            if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
                raise InputError("a worker could not start; the line above has the cause")
        else:
            # uvicorn raises the signal again once it has drained; this lets the process end in good order.
            for stop in (signal.SIGTERM, signal.SIGINT):
                signal.signal(stop, lambda *_: None)
            uvicorn.Server(config).run([listener])


def _bind(settings: Settings) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or answers can stall for 40 ms
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Linux then drops a caller that stops reading its answers
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, IDLE_SECONDS * 1000)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise InputError(
            f"cannot listen on {settings.host}:{settings.port}: {error.strerror}; choose another --port or --host"
        ) from None
    return listener
