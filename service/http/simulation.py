"""What a service started with --simulation adds for simulated shoppers."""

import asyncio

import msgspec
import numpy as np
from fastapi import APIRouter, Response
from pydantic import BaseModel, NonNegativeInt

from evenrank.engine.queries import STRICT
from evenrank.jobs.simulation_hooks import CatalogPart, Stage, retrain
from evenrank.service.http.errors import Refusal
from evenrank.service.http.routing import CurrentWorker
from evenrank.service.http.worker import RerankWorker, Worker

SIMULATED_TIME = b"x-evenrank-simulated-time"
LAST_SECOND = 253_402_300_799  # of the year 9999
NUMBERS_AT_ONCE = 2_000_000
router = APIRouter(tags=["Simulation"])


class TrainingWindow(BaseModel):
    model_config = STRICT

    since: float


def set_simulated_time(worker: Worker | RerankWorker, header: bytes) -> None:
    if not (isinstance(worker, Worker) and worker.simulation):
        raise Refusal(409, "this service holds real data; start one with `evenrank serve --simulation`")
    try:
        now = float(header)
    except ValueError:
        now = -1
    if not 0 <= now <= LAST_SECOND:
        raise Refusal(422, "X-Evenrank-Simulated-Time must be a number of seconds since 1970")
    worker.now = lambda: now


@router.get("/simulation")
async def state(worker: CurrentWorker) -> dict[str, bool | int]:
    """Whether any list has been served yet, and the first screen in this service's settings."""
    shown, _ = worker.counts.exposure.impressions()
    return {"used": len(shown) > 0, "first_screen": worker.engine.arms.standard.first_screen}


@router.get("/simulation/catalog", response_class=Response)
async def catalog_part(worker: CurrentWorker, start: NonNegativeInt = 0) -> Response:
    """Ids, vectors and tones from row `start` on, as MessagePack. Past the end there are none."""
    table, _ = next(worker.engine.catalog.scan())  # a private copy is one part
    start = min(start, table.rows)
    rows = np.arange(start, min(table.rows, start + NUMBERS_AT_ONCE // table.dimensions))
    columns = (column.array[rows].tobytes() for column in (table.vectors, table.groups, table.alive))
    part = CatalogPart(table.tones.names, table.dimensions, table.ids.texts(rows), *columns)
    return Response(msgspec.msgpack.encode(part), media_type="application/msgpack")


@router.put("/simulation/stage")
async def set_stage(stage: Stage, worker: CurrentWorker) -> dict[str, list[str]]:
    """Serve this policy, and this experiment or none, from now on."""
    worker.reconfigure(stage.applied_to(worker.settings))
    return {"running": list(worker.engine.running)}


@router.put("/simulation/model")
async def train_model(window: TrainingWindow, worker: CurrentWorker) -> dict[str, bool]:
    """Train on the simulated feedback, and serve the model at once if it does better."""
    await worker.flush()
    published = await asyncio.to_thread(retrain, worker.engine, worker.store, window.since)
    await worker.follow_control()
    return {"published": published}
