"""What a service with no catalog answers besides POST /rerank."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from evenrank.service.http.operations import Health, health, metrics_response
from evenrank.service.http.routing import CurrentWorker

router = APIRouter(tags=["Operations"])
router.get("/healthz")(health)


@router.get("/readyz")
async def readiness() -> Health:
    """Candidates can be reranked."""
    return {"status": "ready"}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(worker: CurrentWorker) -> Response:
    """Prometheus metrics of requests, summed over this replica's workers."""
    return metrics_response(worker.metrics.families(None, True))


async def not_found(_request: Request, _error: Exception) -> JSONResponse:
    detail = (
        "this service has no catalog, and only answers POST /rerank; start it with --data DIR for the rest"
    )
    return JSONResponse({"detail": detail}, 404)
