"""Feedback events, and erasing a user."""

from typing import Annotated, NotRequired

from fastapi import APIRouter
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from retrieval.keys import keys_of
from service.exposure import SAVES
from service.http.answers import CurrentWorker
from service.queries import STRICT, Id
from service.stores.records import Event, EventType

router = APIRouter(tags=["Feedback"])
MAX_BATCH = 10_000
_EXAMPLE = {
    "event_id": "e-1",
    "type": "save",
    "user_id": "u7",
    "item_id": "00077",
    "ts": "2027-01-04T09:30:00Z",
}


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


@router.post("/events")
async def add_events(body: NewEvents, worker: CurrentWorker) -> Accepted:
    """Store feedback durably, all or none. The first body sent for an `event_id` wins, so retrying is safe."""
    now = worker.now()
    events = [
        Event(
            event["user_id"], moment.timestamp() if (moment := event.get("ts")) else now, event["event_id"],
            event["type"], event["item_id"], event.get("request_id"), event.get("value"),
        )
        for event in body.events
    ]  # fmt: skip
    new = await worker.events.add_events(events) if events else []
    if saved := [
        event.item_id for event, kept in zip(events, new, strict=True) if kept and event.type == "save"
    ]:
        worker.counts.count(SAVES, keys_of(saved), now)
    worker.metrics.count("events_accepted", accepted := sum(new))
    worker.metrics.count("events_duplicate", len(new) - accepted)
    return {"accepted": accepted, "duplicates": len(new) - accepted}


@router.delete("/users/{id:path}")
async def erase_user(id: str, worker: CurrentWorker) -> Erased:
    """Erase all that is stored about a user, and store nothing about that id for the next 24 hours."""
    await worker.access.write(worker.store.erase, id, worker.now())
    return {"erased": True}
