"""The ASGI application."""

from importlib.metadata import version

from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from evenrank.service import dashboard
from evenrank.service.http import feedback, items, lists, no_catalog, operations, simulation
from evenrank.service.http.errors import ERRORS, EXPECTED, answer_to
from evenrank.service.http.gate import Gate
from evenrank.service.http.worker import RerankWorker, Worker

ROUTERS = (lists.router, lists.rerank_router, items.router, feedback.router, operations.router)


def create_app(worker: Worker | RerankWorker) -> Gate:
    api = FastAPI(
        title="evenrank",
        summary="Related items that cover every skin tone and spread exposure.",
        version=version("evenrank"),
        lifespan=lambda _: worker.running(),
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # for the schema; the gate checks the key
        responses=ERRORS,
        redirect_slashes=False,
        docs_url=None,  # the dashboard serves its own, with nothing from a CDN
        redoc_url=None,
    )
    api.state.worker = worker
    if isinstance(worker, Worker):
        routers = [*ROUTERS, *dashboard.ROUTERS, *([simulation.router] if worker.simulation else [])]
    else:
        routers = [lists.rerank_router, no_catalog.router]
    for router in routers:
        api.include_router(router)
    if isinstance(worker, Worker):
        dashboard.mount(api)
    else:
        api.add_exception_handler(404, no_catalog.not_found)
    for kind in EXPECTED:
        api.add_exception_handler(kind, _error_response)
    return Gate(api, routers, worker)


async def _error_response(_request: Request, error: Exception) -> JSONResponse:
    status, answer = answer_to(error)
    return JSONResponse(answer, status, {"Retry-After": "1"} if status == 503 else None)
