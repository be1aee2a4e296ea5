"""A slate as the caller gets it."""

from typing import NotRequired, TypedDict

from evenrank.engine.explain import ItemExplanation, Reason, explain_items, missing_tones
from evenrank.engine.rerank import Entry
from evenrank.engine.slate import Slate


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


def answer_from_slate(slate: Slate, degraded: bool) -> RelatedItems:
    names, scores = (*slate.candidates.table.tones.names, None), slate.utility[slate.picks].tolist()
    answer: RelatedItems = {
        "request_id": slate.cursor.request_id,
        "policy": slate.policy,
        "variant": slate.arm.variant,
        "degraded": degraded,
        "next_cursor": slate.next_cursor(),
        "items": [
            {"id": item_id, "score": score, "skin_tone": names[group]}
            for item_id, score, group in zip(slate.ids, scores, slate.groups.tobytes(), strict=True)
        ],
    }
    if slate.options.get("explain"):
        answer["missing_tones"] = missing_tones(slate)
        for item, explanation in zip(answer["items"], explain_items(slate), strict=True):
            item["explain"] = explanation
    return answer
