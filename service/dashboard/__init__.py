"""The dashboard at `/`, and the API reference at `/docs`."""

from fastapi import APIRouter, FastAPI

ROUTERS: tuple[APIRouter, ...] = ()


def mount(api: FastAPI) -> None:
    """Adds the pages and their files."""
