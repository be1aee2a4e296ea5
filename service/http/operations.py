"""Health, readiness, metrics, and the switch for an experiment."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypedDict

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import Metric
from pydantic import BaseModel

from evenrank.engine.queries import STRICT
from evenrank.service.http.routing import CurrentWorker
from evenrank.storage.journals import set_stopped

router = APIRouter(tags=["Operations"])


class Health(TypedDict):
    status: str


class Readiness(Health):
    snapshot: str
    items: int
    model: str | None
    degraded: bool


class Switch(BaseModel):
    model_config = STRICT

    name: str
    running: bool


@dataclass
class _Collector:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def metrics_response(families: Iterable[Metric]) -> Response:
    return Response(generate_latest(_Collector(list(families))), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/healthz")
async def health() -> Health:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz")
async def readiness(worker: CurrentWorker) -> Readiness:
    """Lists can be served. A store that is down does not change that; it shows as `degraded`."""
    engine = worker.engine
    model = engine.model.name if engine.model else None
    return {
        "status": "ready",
        "snapshot": engine.catalog.name,
        "items": engine.catalog.size,
        "model": model,
        "degraded": worker.degraded,
    }


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(worker: CurrentWorker) -> Response:  # not async, so that the Gini is worked out in a thread
    """Prometheus metrics, summed over this replica's workers."""
    return metrics_response(worker.metrics.families(worker.engine, not worker.degraded))


@router.patch("/experiments")
async def switch_experiment(body: Switch, worker: CurrentWorker) -> dict[str, bool]:
    """Stop or resume an experiment on every replica. Its users then get the service's own settings."""
    worker.settings.require_experiment(body.name)
    await worker.access.write(set_stopped, worker.store, body.name, not body.running)
    await worker.follow_control()
    return {"running": body.running}
