"""Serves the dashboard's pages and static files. They hold no data, so they need no key."""

from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse

from evenrank.service.http.errors import Refusal
from evenrank.service.http.routing import CurrentWorker

STATIC = Path(__file__).with_name("static")
# Some systems' MIME tables list .js as plain text, which a browser will not run.
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_BASE_CSP = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# An item's image_url may be on any host. Trusted Types make the browser refuse to read text as markup.
DEFAULT_CSP = (
    f"{_BASE_CSP}; style-src 'self'; img-src 'self' blob: data: https: http:; "
    "require-trusted-types-for 'script'"
)
PAGE_CSP = {
    "docs.html": f"{_BASE_CSP}; style-src 'self' 'unsafe-inline'; img-src 'self' data:",
    "report.html": f"{_BASE_CSP}; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-src blob:",
}


def mount(api: FastAPI) -> None:
    """Adds the pages and their files."""
    known = {path.relative_to(STATIC).as_posix(): path for path in STATIC.rglob("*") if path.suffix in TYPES}
    for name in ("swagger-ui-bundle.js", "swagger-ui.css"):
        known[name] = Path(str(files("fastapi_offline") / "static" / name))

    async def static(name: str) -> FileResponse:
        if name not in known:
            raise Refusal(404, "no such file")
        headers = {
            "Content-Security-Policy": PAGE_CSP.get(name, DEFAULT_CSP),
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "no-referrer",
            "Cache-Control": "no-cache",
        }
        return FileResponse(known[name], media_type=TYPES[known[name].suffix], headers=headers)

    async def dashboard() -> FileResponse:
        return await static("index.html")

    async def reference() -> FileResponse:
        return await static("docs.html")

    async def keys_needed(worker: CurrentWorker) -> dict[str, bool]:
        """Tells a page which keys are set, so that it can ask the user before a call is refused."""
        return {"read": bool(worker.settings.read_key), "admin": bool(worker.settings.admin_key)}

    pages = {
        "/": dashboard,
        "/docs": reference,
        "/static/access.json": keys_needed,
        "/static/{name:path}": static,
    }
    for path, page in pages.items():
        api.api_route(path, methods=["GET", "HEAD"], include_in_schema=False)(page)  # type: ignore[type-var]
