"""Feedback events, and erasing a user."""

from itertools import compress
from typing import Annotated, NotRequired, TypedDict

from fastapi import APIRouter
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, with_config

from evenrank.catalog.keys import keys_of
from evenrank.engine.exposure import SAVES
from evenrank.engine.queries import STRICT, Id
from evenrank.errors import InputError
from evenrank.service.http.routing import CurrentWorker
from evenrank.storage.records import Event, EventType

router = APIRouter(tags=["Feedback"])
MAX_BATCH = 10_000
MOST_HOURS_AHEAD = 24  # more than any time zone; an event far ahead would never expire
_EXAMPLE = {"event_id": "e-1", "type": "save", "user_id": "u7", "item_id": "00077"}


@with_config(STRICT)
class NewEvent(TypedDict):
    event_id: Id
    type: EventType
    user_id: Id
    item_id: Id
    request_id: NotRequired[Id | None]
    ts: NotRequired[AwareDatetime | None]
    value: NotRequired[Annotated[float, Field(ge=-1e15, le=1e15)] | None]


class NewEvents(BaseModel):
    model_config = STRICT | ConfigDict(json_schema_extra={"examples": [{"events": [dict(_EXAMPLE)]}]})

    events: Annotated[list[NewEvent], Field(max_length=MAX_BATCH, fail_fast=True)]


class Accepted(TypedDict):
    accepted: int
    duplicates: int


class Erased(TypedDict):
    erased: bool


def _as_event(sent: NewEvent, now: float) -> Event:
    ts = moment.timestamp() if (moment := sent.get("ts")) else now
    if ts > now + MOST_HOURS_AHEAD * 3600:
        raise InputError(
            f"the event {sent['event_id']!r} has a ts over {MOST_HOURS_AHEAD} hours ahead of this service's "
            "clock; correct it, or leave it out for the time of arrival"
        )
    request_id, value = sent.get("request_id"), sent.get("value")
    return Event(sent["user_id"], ts, sent["event_id"], sent["type"], sent["item_id"], request_id, value)


@router.post("/events")
async def add_events(body: NewEvents, worker: CurrentWorker) -> Accepted:
    """Store feedback durably, all or none. The first body sent for an `event_id` wins, so retrying is safe.

    A `ts` may be at most 24 hours ahead of the service's clock.
    """
    now = worker.now()
    events = [_as_event(sent, now) for sent in body.events]
    new = await worker.events.add_events(events) if events else []
    if saved := [event.item_id for event in compress(events, new) if event.type == "save"]:
        worker.counts.count(SAVES, keys_of(saved), now)
    worker.metrics.count("events_accepted", accepted := sum(new))
    worker.metrics.count("events_duplicate", len(new) - accepted)
    return {"accepted": accepted, "duplicates": len(new) - accepted}


@router.delete("/users/{id:text}")
async def erase_user(id: str, worker: CurrentWorker) -> Erased:
    """Erase all that is stored about a user, and store nothing about that id for the next 24 hours."""
    await worker.access.write(worker.store.erase, id, worker.now())
    return {"erased": True}
