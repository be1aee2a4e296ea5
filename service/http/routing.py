"""What routes are declared with: their worker, and `{id:text}` in a path."""

from typing import Annotated

from fastapi import Depends, Request
from starlette.convertors import PathConvertor, register_url_convertor

from evenrank.service.http.worker import Worker


class _AnyText(PathConvertor):
    regex = "(?s:.*)"  # Starlette's own `path` would drop a line break at the end, and so name another id


register_url_convertor("text", _AnyText())


async def _worker(request: Request) -> Worker:
    worker: Worker = request.app.state.worker
    return worker


CurrentWorker = Annotated[Worker, Depends(_worker)]
