"""query → retrieve → score → diversify → slate, the same for HTTP, `evaluate`, `export` and the simulator."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenrank.catalog.filters import Filter, parse_filter
from evenrank.catalog.items import unit_vectors
from evenrank.catalog.keys import ABSENT, NO_KEYS, keys_of
from evenrank.catalog.protocol import Catalog
from evenrank.engine.arms import Arm, Arms
from evenrank.engine.cursor import Cursor, cursor_of
from evenrank.engine.exposure import Exposure
from evenrank.engine.model import Model
from evenrank.engine.queries import MAX_LIST, Query
from evenrank.engine.settings import Settings
from evenrank.engine.slate import Slate
from evenrank.errors import InputError
from evenrank.ranking.diversify import NO_VECTORS
from evenrank.ranking.engagement import ACTIONS
from evenrank.ranking.utility import exposure_bonus, on_relevance_scale, weighted_sum
from evenrank.retrieval.candidates import find_candidates
from evenrank.retrieval.caps import caps_of
from evenrank.retrieval.search import POOL, Candidates, Search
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
        self._all_groups = np.ones(catalog.tones.unlabelled + 1, np.bool_)
        try:
            self.arms = Arms(settings, catalog)
            for policy in self.arms.all:
                self._groups(policy.defaults.get("skin_tones"))
                self._filter(policy.defaults.get("filters", {}))
                for option in ("max_per", "exclude_same"):
                    for name in policy.defaults.get(option, ()):
                        catalog.check_attribute(name)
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
        """A stage at a time for all queries, which keeps its code in the processor's cache and saves a third."""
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
        slate = Slate(query, now, user, arm, options, cursor, self._search(query, options, arm, cursor, user))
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
        if slate.policy == "discovery" and slate.diversity:
            shown, total = self.exposure.shown(arm.name, found.keys, slate.at)
            objectives["exposure"] = exposure_bonus(
                shown, total / max(1, self.catalog.size), slate.above_floor
            )
        for objective, attribute in arm.boosts.items():
            objectives[objective] = found.table.numbers(attribute, found.rows)
        slate.utility = weighted_sum(slate.weights, objectives)

    def _diversify(self, slate: Slate) -> None:
        found, search, select = slate.candidates, slate.search, slate.arm.diversifier.select
        content = float(slate.options["content_diversity"])
        caps = caps_of(found.table, search.caps, found.rows)
        vectors = found.table.vectors.array[found.rows] if content else NO_VECTORS
        request = found.groups, slate.above_floor, search.k, slate.diversity, caps, vectors, content
        if "exposure" in slate.objectives:
            # Exposure has a say in which items are listed, but not in their order, nor in which places are labelled.
            merit = slate.utility - slate.weights["exposure"] * slate.objectives["exposure"]
            picks = select(slate.utility, *request, placing=merit)
            listed = merit[picks], found.groups[picks], slate.above_floor[picks], len(picks), slate.diversity
            vectors, same_places = vectors[picks] if content else vectors, np.linspace(1, 0, len(picks))
            picks = picks[select(*listed, vectors=vectors, content=content, placing=same_places)]
        else:
            picks = select(slate.utility, *request)
        slate.picks, slate.keys, slate.groups = picks, found.keys[picks], found.groups[picks]
        slate.ids = found.table.ids.texts(found.rows[picks])

    def _pool(self, options: dict[str, Any], arm: Arm) -> int:
        """Where relevance alone decides, only the nearest of each tone can be listed, and no more are needed."""
        weights = arm.weights
        diversified = options["policy"] != "utility" and options["diversity"]
        relevance_alone = not (
            weights["relevance"] < 0
            or (self.model and any(weights[action] for action in ACTIONS))
            or (arm.boosts and any(weights[boost] for boost in arm.boosts))
            or (diversified and options["policy"] == "discovery" and weights["exposure"])
            or (diversified and options["content_diversity"])
        )
        return 0 if relevance_alone else POOL

    def _search(
        self, query: Query, options: dict[str, Any], arm: Arm, cursor: Cursor, user: UserState
    ) -> Search:
        excluded = user.hidden
        if len(cursor.shown) or "exclude" in options:
            named = keys_of(options["exclude"]) if "exclude" in options else NO_KEYS
            excluded = np.concatenate((excluded, cursor.shown, named))
        return Search(
            [self._vector(query.embedding or []) if query.item_id is None else query.item_id],
            max(0, min(options["k"], MAX_LIST - len(cursor.shown))),
            arm.floor,
            excluded,
            self._groups(options.get("skin_tones")),
            self._filter(options["filters"]) if "filters" in options else (),
            tuple(options.get("exclude_same", ())),
            tuple(options["max_per"].items()) if "max_per" in options else (),
            self._pool(options, arm),
        )

    def _filter(self, rules: dict[str, Any]) -> Filter:
        conditions = parse_filter(rules)
        for condition in conditions:
            if condition.attribute == "skin_tone":
                raise InputError("skin_tone is no attribute to filter on; name the ranges in `skin_tones`")
            self.catalog.check_attribute(condition.attribute, numeric=condition.has_bounds)
        return conditions

    def _vector(self, embedding: list[float]) -> NDArray[np.float32]:
        return np.asarray(checked_vectors([embedding], self.catalog.dimensions, ["the query"])[0])

    def _groups(self, skin_tones: list[str] | None) -> NDArray[np.bool_]:
        if not skin_tones:
            return self._all_groups
        wanted = np.zeros_like(self._all_groups)
        wanted[[self.catalog.tones.group_of(label) for label in skin_tones]] = True
        return wanted


def _triggers(arm: Arm, found: Candidates) -> bool:
    """A query by vector has no attributes, so its nearest item stands in for it."""
    rows = found.rows[:1] if found.focal_row == ABSENT else np.array([found.focal_row])
    return bool(found.table.passing(arm.trigger, rows).all())


def checked_vectors(embeddings: list[list[float]], dimensions: int, owners: list[str]) -> NDArray[np.float32]:
    """Unit vectors from a request; an error names the owner of the first bad one."""
    for embedding, owner in zip(embeddings, owners, strict=True):
        if len(embedding) != dimensions:
            raise InputError(
                f"the embedding of {owner} has {len(embedding)} numbers, where {dimensions} are needed"
            )
    vectors, usable = unit_vectors(np.array(embeddings, np.float64))
    if not usable.all():
        raise InputError(f"the embedding of {owners[usable.argmin()]} is zero, so it has no direction")
    return vectors
