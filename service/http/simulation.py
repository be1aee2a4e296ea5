"""What a service started with --simulation adds for simulated shoppers."""

from fastapi import APIRouter

from service.http.answers import Refusal
from service.http.worker import Worker

SIMULATED_TIME = b"x-evenrank-simulated-time"
router = APIRouter(tags=["Simulation"])


def admit_simulated(worker: Worker, header: bytes) -> None:
    if not worker.simulation:
        raise Refusal(409, "this service holds real data; start one with `evenrank serve --simulation`")
    now = float(header)
    worker.now = lambda: now
