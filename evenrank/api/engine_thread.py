"""Runs a live engine on an event loop in a thread of its own, as a worker of the service runs one.

Callers in any thread hand their work to that loop. So the engine needs no locks, its background jobs go on
between calls, and the caller's own event loop, if there is one, is left alone.
"""

import atexit
import math
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from anyio.from_thread import start_blocking_portal

from evenrank.api.threads import one_faiss_thread
from evenrank.engine.live_engine import LiveEngine
from evenrank.engine.load_engine import marked_in_use
from evenrank.engine.settings import Settings
from evenrank.errors import InputError


class EngineThread:
    def __init__(self, data: Path, settings: Settings) -> None:
        self._process = os.getpid()
        self._state = threading.Condition()  # guards the two fields below
        self._calls, self._closed = 0, False
        with ExitStack() as resources:
            self._portal = resources.enter_context(start_blocking_portal(name="evenrank"))
            self._live = resources.enter_context(
                self._portal.wrap_async_context_manager(_running(data, settings))
            )
            self._resources = resources.pop_all()
        atexit.register(self.close)  # so that the last lists are logged

    def call[Result](self, work: Callable[[LiveEngine], Awaitable[Result]]) -> Result:
        if os.getpid() != self._process:  # threads do not survive a fork, so the call would wait for ever
            raise InputError("this shop was opened in another process; call evenrank.open after the fork")
        with self._state:
            if self._closed:
                raise InputError("this shop is closed; call evenrank.open again")
            self._calls += 1
        try:
            return self._portal.call(work, self._live)
        finally:
            with self._state:
                self._calls -= 1
                self._state.notify_all()

    def close(self) -> None:
        """Waits for the calls that are under way."""
        if os.getpid() != self._process:
            return
        with self._state:
            self._closed = True
            self._state.wait_for(lambda: not self._calls)
            self._resources.close()
        atexit.unregister(self.close)

    def close_later(self) -> None:
        """For the garbage collector, which may run in the very thread that `close` waits for."""
        threading.Thread(target=self.close, name="evenrank-close").start()


@asynccontextmanager
async def _running(data: Path, settings: Settings) -> AsyncIterator[LiveEngine]:
    # A caller in this process waits for its turn, where the service would refuse it to shed load.
    patient = settings.model_copy(update={"max_wait_ms": math.inf})
    with one_faiss_thread(), marked_in_use(data, settings):
        live = LiveEngine(data, patient)
        async with live.running():
            yield live
