"""Folds live changes into a new snapshot, in a separate process so that the worker keeps serving."""

import asyncio
import sys

from evenrank.catalog.data_folder import DataFolder
from evenrank.engine.settings import Settings
from evenrank.logs import get_logger

log = get_logger(__name__)


async def fold_in_background(folder: DataFolder, snapshot: str, settings: Settings) -> None:
    try:
        with folder.lock("fold").acquire(blocking=False):
            pass
    except TimeoutError:  # another worker's fold is under way
        return
    log.info("fold_started", snapshot=snapshot)
    # -P keeps the working directory off the import path.
    command = sys.executable, "-P", "-m", "evenrank.jobs.fold", str(folder.path), snapshot
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stderr=pipe)
    assert process.stdin and process.stderr
    try:
        process.stdin.write(
            settings.model_dump_json(include={"redis_url", "redis_accept_loss"}).encode() + b"\n"
        )
        messages = await process.stderr.read()
    finally:
        process.stdin.close()
    if await process.wait():
        log.error("fold_failed", cause=messages.decode(errors="replace").strip().rpartition("\n")[2])
        await asyncio.sleep(60)
    await asyncio.sleep(5)  # lets the worker load the new snapshot before it considers another fold
