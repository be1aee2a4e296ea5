"""The dashboard at `/`, the API that it needs, and the API reference at `/docs`."""

from fastapi import APIRouter

from evenrank.service.dashboard import browsing, gaps, labels, pictures, reports, stats
from evenrank.service.dashboard.pages import mount

__all__ = ["ROUTERS", "mount"]

ROUTERS: tuple[APIRouter, ...] = (
    browsing.router,
    pictures.router,
    labels.router,
    gaps.router,
    stats.router,
    reports.router,
)
