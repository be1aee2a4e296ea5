"""What the catalog is like, and its items by search or by the batch."""

from typing import Annotated, Any, TypedDict

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from retrieval.keys import keys_of
from service.dashboard.cards import Card, card_of
from service.dashboard.search import browse, search
from service.dashboard.turns import Turns, in_turns
from service.http.routing import CurrentWorker
from service.queries import STRICT, Id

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
    retriever, policy = worker.engine.retriever, worker.engine.policies.standard
    return Facts(
        snapshot=retriever.name,
        items=retriever.size,
        dimensions=retriever.dimensions,
        tones=list(retriever.tones.names),
        attributes=await worker.using_catalog(lambda: list(retriever.attribute_names)),
        defaults=policy.defaults,
        floor=policy.floor,
        first_screen=policy.first_screen,
    )


@router.get("/items")
async def find_items(
    worker: CurrentWorker,
    q: Annotated[str, Query(max_length=256, description="An id, or words of an id or attribute.")] = "",
    limit: Annotated[int, Query(ge=1, le=200)] = 24,
    seed: Annotated[int, Query(ge=0, lt=2**32, description="Picks the items when `q` is empty.")] = 0,
) -> Found:
    """Search, or browse at random. `complete` is false if the search was given up after 5 seconds."""

    def find(turns: Turns) -> Found:
        items = search(turns, q, limit) if q.strip() else browse(turns, seed, limit)
        return Found(items=items, complete=not turns.cut_short)

    return await in_turns(worker.engine.retriever, find)


@router.post("/lookup")
async def look_up_items(body: Lookup, worker: CurrentWorker) -> LookedUp:
    """Several items at once, in the order asked for."""

    def look_up(turns: Turns) -> list[Card]:
        return [card_of(catalog, row) for catalog, rows in turns.gather(keys_of(body.ids)) for row in rows]

    items = await in_turns(worker.engine.retriever, look_up)
    known = {card["id"] for card in items}
    return LookedUp(items=items, unknown=[item_id for item_id in body.ids if item_id not in known])
