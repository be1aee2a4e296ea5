"""POST /related-items and POST /rerank."""

import asyncio
from typing import NotRequired

from fastapi import APIRouter
from typing_extensions import TypedDict

from service.explain import ItemExplanation, Reason, explain_items, missing_tones
from service.http.answers import CurrentWorker
from service.queries import Query
from service.rerank import Entry, RerankQuery, rerank
from service.stores.records import NOBODY

router = APIRouter(tags=["Lists"])


class RelatedItem(Entry):
    explain: NotRequired[ItemExplanation]


class RelatedItems(TypedDict):
    request_id: str
    policy: str
    variant: str | None
    degraded: bool
    next_cursor: str | None
    items: list[RelatedItem]
    missing_tones: NotRequired[dict[str, Reason]]


class Reranked(TypedDict):
    items: list[Entry]


@router.post("/related-items")
async def related_items(query: Query, worker: CurrentWorker) -> RelatedItems:
    """Items like the focal one, covering every skin tone that has a relevant item."""
    user = NOBODY if query.user_id is None else await worker.access.user(query.user_id)
    engine = worker.engine
    if engine.retriever.remote:
        slate = await asyncio.to_thread(engine.related, query, worker.now(), user or NOBODY)
    else:
        slate = engine.related(query, worker.now(), user or NOBODY)
    degraded = user is None or worker.degraded or slate.candidates.degraded
    if not query.preview:
        worker.recorder.note(slate, engine.running, degraded)
    names = (*engine.retriever.tones.names, None)
    answer: RelatedItems = {
        "request_id": slate.cursor.request_id,
        "policy": slate.policy,
        "variant": slate.arm.variant,
        "degraded": degraded,
        "next_cursor": slate.next_cursor(),
        "items": [
            {"id": item_id, "score": score, "skin_tone": names[group]}
            for item_id, score, group in zip(
                slate.ids, slate.utility[slate.picks].tolist(), slate.groups.tobytes(), strict=True
            )
        ],
    }
    if slate.options.get("explain"):
        answer["missing_tones"] = missing_tones(slate)
        for item, explanation in zip(answer["items"], explain_items(slate), strict=True):
            item["explain"] = explanation
    return answer


@router.post("/rerank")
async def rerank_candidates(query: RerankQuery, worker: CurrentWorker) -> Reranked:
    """Diversify candidates from your own retrieval. Scores may have any scale and sign."""
    return {"items": rerank(worker.engine, query)}
