"""What `Shop.related` returns: the answer of POST /related-items, with attributes."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Explanation:
    similarity: float
    relevance: float
    terms: dict[str, float]  # what each objective adds to the score
    utility_rank: int  # the item's position before diversifying, from 1


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    score: float
    skin_tone: str | None
    explain: Explanation | None = None  # with explain=True


@dataclass(frozen=True, slots=True)
class Answer:
    request_id: str  # to send with feedback on this list
    policy: str
    variant: str | None  # the user's arm, if they are in an experiment
    degraded: bool  # whether it was made without the store or a shard
    next_cursor: str | None
    items: list[Item]
    missing_tones: dict[str, str] | None = None  # with explain=True: why each absent tone is absent

    @property
    def ids(self) -> list[str]:
        return [item.id for item in self.items]
