"""Starts the workers under uvicorn."""

import gc
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import structlog
import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from retrieval.data_folder import DataFolder
from retrieval.errors import InputError
from service.http.access import require_keys_off_loopback
from service.http.app import create_app
from service.http.gate import Gate
from service.http.memory import share_one_heap
from service.http.protocol import ListProtocol
from service.http.worker import Worker
from service.logs import log_as_json
from service.opening import opened, use_one_thread
from service.settings import Settings
from service.stores.base import choosing_store

DRAIN_SECONDS = 20


@dataclass
class _AppFactory:
    data: Path
    settings: Settings
    metrics_folder: Path
    simulation: bool
    listener: socket.socket

    def __call__(self) -> Gate:
        log_as_json()
        use_one_thread()
        share_one_heap()
        parent = multiprocessing.parent_process()
        try:
            app = create_app(Worker(self.data, self.settings, self.metrics_folder, self.simulation))
        except Exception as error:  # any other exit would have the supervisor start it again, for ever
            if parent is None:
                raise
            structlog.get_logger().error("worker_not_started", cause=f"{type(error).__name__}: {error}")
            sys.exit(STARTUP_FAILURE)
        ListProtocol.gate, ListProtocol.listener = app, self.listener
        if parent:
            threading.Thread(target=_stop_after, args=(parent,), daemon=True).start()
        sys.setswitchinterval(0.001)  # store threads get the interpreter lock back sooner from a busy loop
        gc.freeze()  # a full collection would otherwise walk all the libraries' objects, with requests waiting
        return app


def _stop_after(parent: multiprocessing.process.BaseProcess) -> None:
    """A worker that outlived a killed supervisor would hold the port."""
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def serve(data: Path, settings: Settings, announce: Callable[[str], None], simulation: bool = False) -> None:
    """Runs until SIGTERM or Ctrl-C, then drains. `announce` gets the address once it is bound."""
    require_keys_off_loopback(settings)
    log_as_json()
    writable = settings.retrieval == "faiss" and os.access(data, os.W_OK)
    held = DataFolder(data).in_use() if writable else nullcontext()
    with held, _bind(settings) as listener, tempfile.TemporaryDirectory(prefix="evenrank-") as metrics_folder:
        factory = _AppFactory(data.absolute(), settings, Path(metrics_folder), simulation, listener)
        app: Gate | _AppFactory = factory
        with choosing_store(data, in_redis=bool(settings.redis_url)):
            if settings.workers == 1:
                app = factory()
            else:
                with opened(data, settings):  # a mistake gets one message, not one from each worker
                    pass
        config = uvicorn.Config(
            app, factory=app is factory, workers=settings.workers, loop="uvloop", http=ListProtocol, ws="none",
            lifespan="on", log_config=None, access_log=False, server_header=False, proxy_headers=False,
            timeout_keep_alive=75, timeout_graceful_shutdown=DRAIN_SECONDS, timeout_worker_healthcheck=120,
        )  # fmt: skip
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        listener.listen(config.backlog)  # a caller who comes at once waits for a worker, and is not refused
        listener.setblocking(False)
        announce(f"http://{host}:{listener.getsockname()[1]}")
        if settings.workers > 1:
            supervisor = Multiprocess(config, sockets=[listener])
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
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise InputError(
            f"cannot listen on {settings.host}:{settings.port}: {error.strerror}; choose another --port or --host"
        ) from None
    return listener
