"""Runs background jobs repeatedly."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from evenrank.errors import Unavailable
from evenrank.logs import get_logger

Job = Callable[[], Awaitable[None]]
log = get_logger(__name__)


@asynccontextmanager
async def repeating(pauses: dict[Job, float], idle: Job) -> AsyncIterator[None]:
    """After each run a job waits for its pause, in seconds, and then for `idle`. On leaving, all are cancelled."""
    tasks = [asyncio.create_task(_repeat(job, seconds, idle)) for job, seconds in pauses.items()]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _repeat(job: Job, seconds: float, idle: Job) -> None:
    last_failure = ""
    while True:
        try:
            await job()
            last_failure = ""
        except Unavailable:
            pass  # StoreAccess has logged it
        except Exception as error:
            if repr(error) != last_failure:
                log.exception("background_job_failed", job=job.__name__)
            last_failure = repr(error)
        await asyncio.sleep(seconds)
        await idle()
