"""A list, with what it was chosen from."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenrank.catalog.keys import Keys
from evenrank.engine.arms import Arm
from evenrank.engine.cursor import Cursor
from evenrank.engine.queries import MAX_LIST, Query
from evenrank.ranking.arrays import Positions
from evenrank.retrieval.search import Candidates, Search
from evenrank.storage.records import ListRecord, UserState


class Slate:
    """Each of the engine's stages fills in its part."""

    # plan
    weights: dict[str, float]  # of the objectives
    # retrieve
    policy: str  # the one applied, which is `utility` outside the trigger
    diversity: float  # 0 under `utility`
    candidates: Candidates
    # score
    above_floor: NDArray[np.bool_]
    objectives: dict[str, NDArray[np.float64]]
    utility: NDArray[np.float64]
    # diversify
    picks: Positions  # among the candidates
    ids: list[str]
    keys: Keys
    groups: NDArray[np.int8]

    def __init__(
        self,
        query: Query,
        at: float,
        user: UserState,
        arm: Arm,
        options: dict[str, Any],
        cursor: Cursor,
        search: Search,
    ) -> None:
        self.query, self.at, self.user, self.arm = query, at, user, arm
        self.options, self.cursor, self.search = options, cursor, search
        self.seconds: tuple[
            float, ...
        ] = ()  # spent on retrieving, scoring and diversifying; planning is not timed

    def next_cursor(self) -> str | None:
        more = self.candidates.more or len(self.picks) < len(self.utility)
        if not (more and self.ids) or len(self.cursor.shown) + len(self.ids) >= MAX_LIST:
            return None
        shown = np.concatenate((self.cursor.shown, self.keys)) if len(self.cursor.shown) else self.keys
        return Cursor(self.cursor.request_id, shown).encode(self.query)

    def record(self, user_id: str, running: tuple[str, ...]) -> ListRecord:
        return ListRecord(
            user_id=user_id,
            ts=self.at,
            request_id=self.cursor.request_id,
            focal_id=self.query.item_id,
            first_position=len(self.cursor.shown) + 1,
            item_ids=self.ids,
            groups=self.groups.tobytes(),
            tones=self.candidates.table.tones.names,
            relevance=self.candidates.relevance[self.picks].tobytes(),
            policy=self.policy,
            experiment=self.arm.experiment,
            variant=self.arm.variant,
            running=running,
        )
