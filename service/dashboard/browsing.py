"""Routes that describe the catalog, search it, and look up several items at once."""

from math import inf
from typing import Annotated, Any, TypedDict

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from evenrank.catalog.keys import keys_of
from evenrank.engine.queries import STRICT, Id
from evenrank.service.dashboard.cards import Card, cards_of
from evenrank.service.dashboard.cooperative_scan import scanning
from evenrank.service.dashboard.search import browse, search
from evenrank.service.http.routing import CurrentWorker

router = APIRouter(prefix="/catalog", tags=["Catalog"])
MAX_LOOKUP = 1_001  # two lists of 500, and their focal item


class Facts(TypedDict):
    snapshot: str
    items: int
    dimensions: int
    tones: list[str]
    attributes: list[str]
    defaults: dict[str, Any]
    floor: float
    first_screen: int


class Found(TypedDict):
    items: list[Card]
    complete: bool


class Lookup(BaseModel):
    model_config = STRICT | ConfigDict(json_schema_extra={"examples": [{"ids": ["00042", "00077"]}]})

    ids: Annotated[list[Id], Field(max_length=MAX_LOOKUP, fail_fast=True)]


class LookedUp(TypedDict):
    items: list[Card]
    unknown: list[str]


@router.get("")
async def catalog_facts(worker: CurrentWorker) -> Facts:
    """The tones from light to dark, the attributes that filters can name, and a request's defaults."""
    catalog, arm = worker.engine.catalog, worker.engine.arms.standard
    return Facts(
        snapshot=catalog.name,
        items=catalog.size,
        dimensions=catalog.dimensions,
        tones=list(catalog.tones.names),
        attributes=await worker.using_catalog(lambda: list(catalog.attribute_names)),
        defaults=arm.defaults,
        floor=arm.floor,
        first_screen=arm.first_screen,
    )


@router.get("/items")
async def find_items(
    worker: CurrentWorker,
    q: Annotated[str, Query(max_length=256, description="An id, or words of an id or attribute.")] = "",
    limit: Annotated[int, Query(ge=1, le=200)] = 24,
    seed: Annotated[int, Query(ge=0, lt=2**32, description="Picks the items when `q` is empty.")] = 0,
) -> Found:
    """Search, or browse at random. `complete` is false if the search was given up after 5 seconds."""
    with scanning(worker.engine.catalog) as scan:
        items = await (search(scan, q, limit) if q.strip() else browse(scan, seed, limit))
    return Found(items=items, complete=not scan.timed_out)


@router.post("/lookup")
async def look_up_items(body: Lookup, worker: CurrentWorker) -> LookedUp:
    """Several items at once, in the order asked for."""
    with scanning(worker.engine.catalog, seconds=inf) as scan:  # a part left unread would count as unknown
        items = [card async for card in cards_of(scan, keys_of(body.ids))]
    known = {card["id"] for card in items}
    return LookedUp(items=items, unknown=[item_id for item_id in body.ids if item_id not in known])
