"""What a service started with --simulation adds for simulated shoppers."""

import asyncio

from fastapi import APIRouter
from pydantic import BaseModel
from typing_extensions import TypedDict

from service.http.answers import CurrentWorker, Refusal
from service.http.worker import Worker
from service.private_copy import Stage, retrain
from service.queries import STRICT

SIMULATED_TIME = b"x-evenrank-simulated-time"
LAST_SECOND = 253_402_300_799  # of the year 9999
router = APIRouter(tags=["Simulation"])


class State(TypedDict):
    snapshot: str
    used: bool


class Lesson(BaseModel):
    model_config = STRICT

    since: float


def admit_simulated(worker: Worker, header: bytes) -> None:
    if not worker.simulation:
        raise Refusal(409, "this service holds real data; start one with `evenrank serve --simulation`")
    try:
        now = float(header)
    except ValueError:
        now = -1
    if not 0 <= now <= LAST_SECOND:
        raise Refusal(422, "X-Evenrank-Simulated-Time must be a number of seconds since 1970")
    worker.now = lambda: now


@router.get("/simulation")
async def state(worker: CurrentWorker) -> State:
    """Which catalog is served, and whether any list has been yet."""
    shown, _ = worker.counts.exposure.impressions()
    return {"snapshot": worker.engine.retriever.name, "used": len(shown) > 0}


@router.put("/simulation/stage")
async def set_stage(stage: Stage, worker: CurrentWorker) -> dict[str, list[str]]:
    """Serve this policy, and this experiment or none, from now on."""
    worker.reconfigure(stage.applied_to(worker.settings))
    return {"running": list(worker.engine.running)}


@router.put("/simulation/model")
async def train_model(lesson: Lesson, worker: CurrentWorker) -> dict[str, bool]:
    """Train on the simulated feedback, and serve the model at once if it does better."""
    await worker.flush()
    published = await asyncio.to_thread(retrain, worker.engine, worker.store, lesson.since)
    await worker.follow_control()
    return {"published": published}
