"""POST /related-items and POST /rerank."""

from typing import TypedDict

from fastapi import APIRouter

from evenrank.engine.list_answer import RelatedItems
from evenrank.engine.queries import Query
from evenrank.engine.rerank import Entry, RerankQuery
from evenrank.service.http.routing import CurrentWorker

router, rerank_router = APIRouter(tags=["Lists"]), APIRouter(tags=["Lists"])


class Reranked(TypedDict):
    items: list[Entry]


@router.post("/related-items")
async def related_items(query: Query, worker: CurrentWorker) -> RelatedItems:
    """Items like the focal one, covering every skin tone that has a relevant item."""
    return await worker.lists.answer(query)


@rerank_router.post("/rerank")
async def rerank_candidates(query: RerankQuery, worker: CurrentWorker) -> Reranked:
    """Diversify candidates from your own retrieval. Scores may have any scale and sign."""
    return {"items": worker.reranker.rerank(query)}
