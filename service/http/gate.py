"""The way in for every request: access, limits, load shedding, errors and timing.

A route that takes a body is called from here, with the body parsed straight into its model. FastAPI
describes those routes and serves the rest; its own request handling would cost more than a list does.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from time import perf_counter
from typing import Any, get_type_hints

import msgspec
import structlog
from fastapi import APIRouter
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.http.access import PROBES, Access
from service.http.answers import EXPECTED, Refusal, answer_to
from service.http.list_queue import Overloaded
from service.http.metrics import ROUTES
from service.http.simulation import SIMULATED_TIME, admit_simulated
from service.http.worker import Worker

MAX_QUERY_BYTES = 1 << 20
_JSON = (b"content-type", b"application/json")
_EXTRA_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 503: [(b"retry-after", b"1")]}
_ROUTE_NUMBERS = {route[1:]: number for number, route in enumerate(ROUTES)}
_encode = msgspec.json.Encoder().encode
log = structlog.get_logger()

Handler = tuple[Callable[[bytearray | bytes], Any], Callable[[Any, Worker], Awaitable[Any]], int]


class Gate:
    def __init__(self, app: ASGIApp, routers: Iterable[APIRouter], worker: Worker) -> None:
        self._app, self.worker, self._access = app, worker, Access(worker.settings)
        self._max_wait = worker.settings.max_wait_ms / 1000
        self._turn_started = 0.0
        self._handlers: dict[tuple[str, str], Handler] = {}
        limit = int(worker.settings.max_body_mb * 2**20)
        for route in (route for router in routers for route in router.routes if isinstance(route, APIRoute)):
            body = next(iter(get_type_hints(route.endpoint).values()))
            if isinstance(body, type) and issubclass(body, BaseModel):
                size = min(limit, MAX_QUERY_BYTES) if route.path == "/related-items" else limit
                for method in route.methods or ():
                    self._handlers[method, route.path] = (
                        body.__pydantic_validator__.validate_json,
                        route.endpoint,
                        size,
                    )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, method, path = perf_counter(), scope["method"], scope["path"]
        content = None
        try:
            if self._waited(started) > self._max_wait and path not in PROBES:
                raise Overloaded
            headers = dict(scope["headers"])
            self._access.check(method, path, headers)
            if SIMULATED_TIME in headers:
                admit_simulated(self.worker, headers[SIMULATED_TIME])
            if handler := self._handlers.get((method, path)):
                parse, endpoint, limit = handler
                body = parse(await _read_body(receive, headers, limit))
                status, content = 200, _encode(await endpoint(body, self.worker))
            else:
                status = await self._pass_on(scope, receive, send)
        except EXPECTED as error:
            status, answer = answer_to(error)
            content = _encode(answer)
            self.worker.metrics.count("requests_shed", isinstance(error, Overloaded))
        except Exception:
            log.exception("request_failed", method=method)
            status, content = 500, _encode({"detail": "the service failed; its log has the cause"})
        if content is not None:
            sent = [_JSON, (b"content-length", b"%d" % len(content)), *_EXTRA_HEADERS.get(status, ())]
            await send({"type": "http.response.start", "status": status, "headers": sent})
            await send({"type": "http.response.body", "body": content})
        route, seconds = (
            _ROUTE_NUMBERS.get(path[1:].partition("/")[0], len(ROUTES) - 1),
            perf_counter() - started,
        )
        self.worker.metrics.answered(route, status, seconds)
        if self.worker.settings.access_log:  # the route and not the path, which can hold a user's id
            log.info(
                "request", method=method, route=ROUTES[route], status=status, ms=round(seconds * 1000, 3)
            )
        return None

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


async def _read_body(receive: Receive, headers: dict[bytes, bytes], limit: int) -> bytes:
    # A page on another site cannot send this type without asking first, and it is never told yes.
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        raise Refusal(415, "send the body with `Content-Type: application/json`")
    parts, size = [], 0
    declared = int(headers.get(b"content-length", 0))
    while declared <= limit and size <= limit:
        message = await receive()
        parts.append(message.get("body", b""))
        size += len(parts[-1])
        if size <= limit and not message.get("more_body"):
            return b"".join(parts)
    raise Refusal(413, f"the body is larger than {limit:,} bytes; send less at a time")
