"""Feedback events, and erasing a user."""

from typing import TypedDict

from fastapi import APIRouter

from evenrank.engine.events import Accepted, NewEvents
from evenrank.service.http.routing import CurrentWorker

router = APIRouter(tags=["Feedback"])


class Erased(TypedDict):
    erased: bool


@router.post("/events")
async def add_events(body: NewEvents, worker: CurrentWorker) -> Accepted:
    """Store feedback durably, all or none. The first body sent for an `event_id` wins, so retrying is safe.

    A `ts` may be at most 24 hours ahead of the service's clock.
    """
    counts = await worker.add_events(body)
    worker.metrics.count("events_accepted", counts["accepted"])
    worker.metrics.count("events_duplicate", counts["duplicates"])
    return counts


@router.delete("/users/{id:text}")
async def erase_user(id: str, worker: CurrentWorker) -> Erased:
    """Erase all that is stored about a user, and store nothing about that id for the next 24 hours."""
    await worker.erase_user(id)
    return {"erased": True}
