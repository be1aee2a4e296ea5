"""The way in for every request: access, limits, load shedding, errors and timing.

A route that takes a body is called from here, with the body parsed straight into its model. FastAPI
describes those routes and serves the rest; its own request handling would cost more than a list does.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from time import perf_counter
from typing import Any, NamedTuple, get_type_hints

import msgspec
from fastapi import APIRouter
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evenrank.errors import Overloaded
from evenrank.logs import get_logger
from evenrank.service.http.access import PROBES, Access
from evenrank.service.http.bodies import BodyParser
from evenrank.service.http.errors import EXPECTED, Refusal, answer_to
from evenrank.service.http.metrics import ROUTES, route_of
from evenrank.service.http.simulation import SIMULATED_TIME, set_simulated_time
from evenrank.service.http.worker import RerankWorker, Worker

LISTS = "/related-items"
MAX_QUERY_BYTES = 1 << 20
_JSON = (b"content-type", b"application/json")
_EXTRA_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 503: [(b"retry-after", b"1")]}
_encode = msgspec.json.Encoder().encode
log = get_logger(__name__)


class _Handler(NamedTuple):
    parser: BodyParser
    endpoint: Callable[[Any, Worker | RerankWorker], Awaitable[Any]]
    limit: int  # on the body, in bytes


class Gate:
    def __init__(self, app: ASGIApp, routers: Iterable[APIRouter], worker: Worker | RerankWorker) -> None:
        self._app, self.worker, self._access = app, worker, Access(worker.settings)
        self._max_wait = worker.settings.max_wait_ms / 1000
        self._turn_started = 0.0
        self._handlers: dict[tuple[str, str], _Handler] = {}
        limit = int(worker.settings.max_body_mb * 2**20)
        for route in (route for router in routers for route in router.routes if isinstance(route, APIRoute)):
            body = next(iter(get_type_hints(route.endpoint).values()))
            if isinstance(body, type) and issubclass(body, BaseModel):
                size = min(limit, MAX_QUERY_BYTES) if route.path == LISTS else limit
                handler = _Handler(BodyParser(body), route.endpoint, size)
                self._handlers |= {(method, route.path): handler for method in route.methods or ()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, method, path = perf_counter(), scope["method"], scope["path"]
        content = None
        try:
            if self._waited(started) > self._max_wait and path not in PROBES:
                raise Overloaded
            self._access.check(method, path, headers := dict(scope["headers"]))
            if SIMULATED_TIME in headers:
                set_simulated_time(self.worker, headers[SIMULATED_TIME])
            if handler := self._handlers.get((method, path)):
                _require_body(headers, handler.limit)
                body = await handler.parser.parse(await _read_body(receive, handler.limit))
                status, content = 200, _encode(await handler.endpoint(body, self.worker))
            else:
                status = await self._pass_on(scope, receive, send)
        except ClientDisconnect:
            return None
        except Exception as error:
            status, content = self._failure(error)
        if content is not None:
            head = [_JSON, (b"content-length", b"%d" % len(content)), *_EXTRA_HEADERS.get(status, ())]
            await send({"type": "http.response.start", "status": status, "headers": head})
            await send({"type": "http.response.body", "body": content})
        self._answered(method, route_of(path), status, started)
        return None

    def _failure(self, error: Exception) -> tuple[int, bytes]:
        if isinstance(error, Overloaded):
            self.worker.metrics.count("requests_shed")
        elif not isinstance(error, EXPECTED):
            log.error("request_failed", exc_info=error)
        status, answer = answer_to(error)
        return status, _encode(answer)

    def _answered(self, method: str, route: int, status: int, started: float) -> None:
        seconds = perf_counter() - started
        self.worker.metrics.answered(route, status, seconds)
        if self.worker.settings.access_log:  # the route and not the path, which can hold a user's id
            log.info(
                "request", method=method, route=ROUTES[route], status=status, ms=round(seconds * 1000, 3)
            )

    def _waited(self, now: float) -> float:
        """How long this request stood behind others: those that are ready run in one turn of the event loop."""
        if not self._turn_started:
            self._turn_started = now
            asyncio.get_running_loop().call_soon(setattr, self, "_turn_started", 0.0)
        return now - self._turn_started

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> int:
        status = 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        await self._app(scope, receive, noting_status)
        return status


def _require_body(headers: dict[bytes, bytes], limit: int) -> None:
    # Requiring JSON forces a browser on another site into a CORS preflight, which is never allowed.
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        raise Refusal(415, "send the body with `Content-Type: application/json`")
    # The parser has refused a length past 64 bits, but not thousands of leading zeros, which `int` would.
    _require_size(int(headers.get(b"content-length", b"").lstrip(b"0") or 0), limit)


def _require_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(413, f"the body is larger than {limit:,} bytes; send less at a time")


async def _read_body(receive: Receive, limit: int) -> bytearray:
    body = bytearray()
    while True:
        message = await receive()
        if (
            message["type"] == "http.disconnect"
        ):  # what came so far may be valid JSON, but it is not the request
            raise ClientDisconnect
        body += message["body"]
        _require_size(len(body), limit)
        if not message.get("more_body"):
            return body
