"""Diversifies candidates that the caller retrieved and scored."""

from collections import Counter
from dataclasses import dataclass
from operator import itemgetter
from typing import Annotated, Any, NotRequired, TypedDict

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, with_config

from evenrank.catalog.tones import Tones
from evenrank.engine.arms import BUILT_IN, diversifier_for
from evenrank.engine.planning import checked_vectors
from evenrank.engine.queries import STRICT, Embedding, Id, Label, ListLength, Share
from evenrank.engine.settings import Settings
from evenrank.errors import InputError
from evenrank.ranking.diversify import Diversifier
from evenrank.ranking.dpp import NO_VECTORS, Pool
from evenrank.ranking.utility import on_unit_scale
lazy from evenrank.engine.pipeline import Engine

MAX_CANDIDATES = 5_000
_EXAMPLE: Any = [
    {"id": "a", "score": 12.5, "skin_tone": "lightest"},
    {"id": "b", "score": 12.1, "skin_tone": "lightest"},
    {"id": "c", "score": 9.0, "skin_tone": "darkest"},
]


@with_config(STRICT)
class Candidate(TypedDict):
    id: Id
    score: float
    skin_tone: NotRequired[Label | None]
    embedding: NotRequired[Embedding | None]


class RerankQuery(BaseModel):
    model_config = STRICT | ConfigDict(json_schema_extra={"examples": [{"candidates": _EXAMPLE, "k": 2}]})

    candidates: Annotated[list[Candidate], Field(max_length=MAX_CANDIDATES, fail_fast=True)]
    k: ListLength | None = None
    diversity: Share | None = None
    content_diversity: Share | None = Field(
        None, description="Above 0, embeddings keep near-duplicates apart."
    )


class Entry(TypedDict):
    id: str
    score: float
    skin_tone: str | None


@dataclass
class Reranker:
    tones: Tones
    diversifier: Diversifier
    defaults: dict[str, Any]  # for the options that a query leaves out

    @classmethod
    def of(cls, engine: Engine) -> Reranker:
        arm = engine.arms.standard
        return cls(engine.catalog.tones, arm.diversifier, arm.defaults)

    @classmethod
    def without_catalog(cls, settings: Settings, tones: Tones) -> Reranker:
        diversifier = diversifier_for(settings.ranking, tones.unlabelled)
        return cls(tones, diversifier, BUILT_IN | settings.defaults.chosen())

    def warm_up(self) -> None:
        """Compile the ranking code before the first request."""
        self.rerank(RerankQuery(candidates=[{"id": "a", "score": 0.0}]))

    def rerank(self, query: RerankQuery) -> list[Entry]:
        candidates, tones = query.candidates, self.tones
        if not candidates:
            return []
        ids = list(map(itemgetter("id"), candidates))
        if len(set(ids)) < len(ids):
            ((repeated, _),) = Counter(ids).most_common(1)
            raise InputError(f"the id {repeated!r} appears twice; candidates need distinct ids")
        labels = [candidate.get("skin_tone") for candidate in candidates]
        group_of = {label: tones.group_of(label) for label in set(labels)}
        groups = np.fromiter(map(group_of.get, labels), np.int8)
        scores = np.fromiter(map(itemgetter("score"), candidates), np.float64)
        k, diversity, content = (
            self.defaults[name] if (value := getattr(query, name)) is None else value
            for name in ("k", "diversity", "content_diversity")
        )
        # Sorted first, as rescaling can round distinct scores to one utility.
        order = np.argsort(-scores, kind="stable")
        vectors = _vectors(candidates, needed=content > 0)
        pool = Pool(
            utility=on_unit_scale(scores[order]),
            groups=groups[order],
            above_floor=np.ones(len(ids), np.bool_),
            vectors=vectors[order] if len(vectors) else vectors,
        )
        picks = self.diversifier.select(pool, k, float(diversity), float(content) if len(vectors) else 0.0)
        return [
            {
                "id": ids[at],
                "score": candidates[at]["score"],
                "skin_tone": tones.name_of(group_of[labels[at]]),
            }
            for at in order[picks].tolist()
        ]


def _vectors(candidates: list[Candidate], needed: bool) -> np.typing.NDArray[np.float32]:
    """A candidate with no embedding gets zeros, and so resembles no other. A bad one is refused even if unused."""
    given = {
        at: embedding for at, candidate in enumerate(candidates) if (embedding := candidate.get("embedding"))
    }
    embeddings = list(given.values())
    if not given or (not needed and len(set(map(len, embeddings))) == 1 and all(map(any, embeddings))):
        return NO_VECTORS
    vectors = np.zeros((len(candidates), len(embeddings[0])), np.float32)
    vectors[list(given)] = checked_vectors(
        embeddings, vectors.shape[1], [repr(candidates[at]["id"]) for at in given]
    )
    return vectors
