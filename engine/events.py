"""Feedback events as a caller sends them."""

from typing import Annotated, NotRequired, TypedDict

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, with_config

from evenrank.engine.queries import STRICT, Id
from evenrank.errors import InputError
from evenrank.storage.records import Event, EventType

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


def as_event(sent: NewEvent, now: float) -> Event:
    ts = moment.timestamp() if (moment := sent.get("ts")) else now
    if ts > now + MOST_HOURS_AHEAD * 3600:
        raise InputError(
            f"the event {sent['event_id']!r} has a ts over {MOST_HOURS_AHEAD} hours ahead of this service's "
            "clock; correct it, or leave it out for the time of arrival"
        )
    request_id, value = sent.get("request_id"), sent.get("value")
    return Event(sent["user_id"], ts, sent["event_id"], sent["type"], sent["item_id"], request_id, value)
