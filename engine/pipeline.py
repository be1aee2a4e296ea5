"""The way from a query to a list: plan, retrieve, score, diversify. HTTP, Python and every job take it."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter

import numpy as np

from evenrank.catalog.keys import ABSENT
from evenrank.catalog.protocol import Catalog
from evenrank.engine.arms import Arm, Arms
from evenrank.engine.cursor import cursor_of
from evenrank.engine.exposure import Exposure
from evenrank.engine.model import Model
from evenrank.engine.planning import Planner, pool_size
from evenrank.engine.queries import Query
from evenrank.engine.settings import Settings
from evenrank.engine.slate import Slate
from evenrank.errors import InputError
from evenrank.ranking.dpp import NO_VECTORS, Pool
from evenrank.ranking.engagement import ACTIONS
from evenrank.ranking.utility import exposure_bonus, no_gain_below_floor, on_relevance_scale, weighted_sum
from evenrank.retrieval.candidates import find_candidates
from evenrank.retrieval.caps import caps_of
from evenrank.retrieval.search import Candidates, Search
from evenrank.retrieval.source import Source
from evenrank.retrieval.sources import source_for
from evenrank.storage.records import NOBODY, UserState


class Engine:
    def __init__(
        self,
        catalog: Catalog,
        settings: Settings,
        model: Model | None = None,
        exposure: Exposure | None = None,
        source: Source | None = None,
    ) -> None:
        """Raises InputError if a setting cannot take effect on this catalog."""
        self.catalog, self.settings, self.model = catalog, settings, model
        self.source = source or source_for(catalog)
        self.find_candidates: Callable[[Search], Candidates] = partial(find_candidates, self.source)
        self.exposure = exposure or Exposure(settings.exposure_half_life_hours)
        self.running = tuple(experiment.name for experiment in settings.experiments)
        self._planner = Planner(catalog)
        try:
            self.arms = Arms(settings, catalog)
            for arm in self.arms.all:
                self._planner.check_defaults(arm)
        except InputError as error:
            raise InputError(f"a setting cannot take effect: {error}") from None

    def with_settings(self, settings: Settings, exposure: Exposure | None = None) -> Engine:
        """An engine on the same candidates and model, whose exposure counts by default start from nothing."""
        engine = Engine(self.catalog, settings, self.model, exposure, self.source)
        engine.find_candidates = self.find_candidates
        return engine

    def related(self, query: Query, now: float, user: UserState = NOBODY) -> Slate:
        (outcome,) = self.related_to_each([query], now, [user])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def related_to_each(
        self, queries: Sequence[Query], now: float, users: Sequence[UserState]
    ) -> list[Slate | InputError]:
        """Take all the queries through one stage before the next.

        That keeps each stage's code in the processor's cache, and saves a third of the time.
        """
        outcomes: list[Slate | InputError] = []
        for query, user in zip(queries, users, strict=True):
            try:
                outcomes.append(self._plan(query, now, user))
            except InputError as error:
                outcomes.append(error)
        for stage in (self._retrieve, self._score, self._diversify):
            started = perf_counter()
            for at, slate in enumerate(outcomes):
                if isinstance(slate, Slate):
                    try:
                        stage(slate)
                    except InputError as error:
                        outcomes[at] = error
                    finished = perf_counter()
                    slate.seconds += (finished - started,)
                    started = finished
        return outcomes

    def _plan(self, query: Query, now: float, user: UserState) -> Slate:
        arm = self.arms.choose(query, self.running)
        options, cursor = arm.options(query), cursor_of(query)
        search = self._planner.search(query, options, arm.floor, cursor.shown, user.hidden)
        search.pool = pool_size(options, arm, has_model=self.model is not None)
        slate = Slate(query, now, user, arm, options, cursor, search)
        slate.weights = on_relevance_scale(arm.weights, self.model.slopes) if self.model else arm.weights
        return slate

    def _retrieve(self, slate: Slate) -> None:
        found = slate.candidates = self.find_candidates(slate.search)
        triggered = not slate.arm.trigger or _triggers(slate.arm, found)
        slate.policy = slate.options["policy"] if triggered else "utility"
        slate.diversity = 0.0 if slate.policy == "utility" else float(slate.options["diversity"])

    def _score(self, slate: Slate) -> None:
        found, arm = slate.candidates, slate.arm
        slate.above_floor = found.relevance >= arm.floor
        objectives = slate.objectives = {"relevance": found.relevance}
        if self.model:
            objectives |= self.model.lifts(self.catalog, found, slate.user.saves, slate.at)
            if not slate.above_floor[-1:].all():  # the least relevant candidate is last
                for action in ACTIONS:
                    objectives[action] = no_gain_below_floor(
                        objectives[action], arm.weights[action], slate.above_floor
                    )
        if slate.policy == "discovery" and slate.diversity:
            shown, total = self.exposure.shown(arm.name, found.keys, slate.at)
            objectives["exposure"] = exposure_bonus(
                shown, total / max(1, self.catalog.size), slate.above_floor
            )
        for objective, attribute in arm.boosts.items():
            objectives[objective] = found.table.numbers(attribute, found.rows)
        slate.utility = weighted_sum(slate.weights, objectives)

    def _diversify(self, slate: Slate) -> None:
        found, content = slate.candidates, float(slate.options["content_diversity"])
        vectors = found.table.vectors.array[found.rows] if content else NO_VECTORS
        caps = caps_of(found.table, slate.search.caps, found.rows)
        pool = Pool(slate.utility, found.groups, slate.above_floor, vectors, caps)
        diversifier, k = slate.arm.diversifier, slate.search.k
        if "exposure" in slate.objectives:
            # Exposure has a say in which items are listed, but not in their order.
            without_exposure = slate.utility - slate.weights["exposure"] * slate.objectives["exposure"]
            picks = diversifier.select_and_order(pool, without_exposure, k, slate.diversity, content)
        else:
            picks = diversifier.select(pool, k, slate.diversity, content)
        slate.picks, slate.keys, slate.groups = picks, found.keys[picks], found.groups[picks]
        slate.ids = found.table.ids.texts(found.rows[picks])


def _triggers(arm: Arm, found: Candidates) -> bool:
    """A query by vector has no attributes, so its nearest item stands in for it."""
    rows = found.rows[:1] if found.focal_row == ABSENT else np.array([found.focal_row])
    return bool(found.table.passing(arm.trigger, rows).all())
