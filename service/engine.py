"""query → retrieve → score → diversify → slate, the same for HTTP, `evaluate`, `export` and the simulator."""

from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranking.diversify import NO_CAPS, NO_VECTORS, Caps
from ranking.engagement import ACTIONS, lifts
from ranking.utility import exposure_bonus, weighted_sum
from retrieval.errors import InputError
from retrieval.filters import Filter, parse_filter
from retrieval.items import unit_vectors
from retrieval.keys import ABSENT, NO_KEYS, keys_of
from retrieval.search import SPARE, Candidates, Retriever, Search
from retrieval.sift import cap_arrays
from service.cursor import Cursor, cursor_of
from service.exposure import Exposure
from service.model import Model
from service.policies import Policies, Policy
from service.queries import MAX_LIST, Query
from service.settings import Settings
from service.slate import Slate
from service.stores.records import NOBODY, UserState

DISCOVERY_SPARE = 16  # spreading exposure takes more items to spread it over
_LEARNED, _EXPOSURE = slice(1, 1 + len(ACTIONS)), 1 + len(ACTIONS)  # rows of Policy.objectives


class Engine:
    def __init__(
        self,
        retriever: Retriever,
        settings: Settings,
        model: Model | None = None,
        exposure: Exposure | None = None,
    ) -> None:
        """Raises InputError if a setting cannot take effect on this catalog."""
        self.retriever, self.settings, self.model = retriever, settings, model
        self.exposure = exposure or Exposure(settings.exposure_half_life_hours)
        self.running = tuple(experiment.name for experiment in settings.experiments)
        self._all_groups = np.ones(retriever.tones.unlabelled + 1, np.bool_)
        try:
            self.untrained, self._trained = (
                Policies(settings, retriever, trained) for trained in (False, True)
            )
            for policy in self.policies.all:
                self._groups(policy.defaults.get("skin_tones"))
                self._filter(policy.defaults.get("filters", {}))
                for option in ("max_per", "exclude_same"):
                    for name in policy.defaults.get(option, ()):
                        retriever.check_attribute(name)
        except InputError as error:
            raise InputError(f"a setting cannot take effect: {error}") from None

    @property
    def policies(self) -> Policies:
        return self._trained if self.model else self.untrained

    def related(self, query: Query, now: float, user: UserState = NOBODY) -> Slate:
        started = perf_counter()
        arm = self.policies.choose(query, self.running)
        options, cursor = arm.options(query), cursor_of(query)
        search = self._search(query, options, arm, cursor, user)
        found = self.retriever.retrieve(search)
        retrieved = perf_counter()

        policy = options["policy"] if not arm.trigger or _triggers(arm, found) else "utility"
        diversity = 0.0 if policy == "utility" else float(options["diversity"])
        liftable = found.relevance >= arm.floor
        objectives = self._objectives(found, arm, user, now)
        if spreading := policy == "discovery" and diversity > 0:
            shown, total = self.exposure.shown(arm.arm, found.keys, now)
            exposure_bonus(shown, total / max(1, self.retriever.size), liftable, objectives[_EXPOSURE])
        utility = weighted_sum(arm.weights, objectives)
        scored = perf_counter()

        content = float(options["content_diversity"])
        caps = Caps(*cap_arrays(found.catalog, search.caps, found.rows)) if search.caps else NO_CAPS
        vectors = found.catalog.vectors.array[found.rows] if content else NO_VECTORS
        picks = arm.diversifier.select(
            utility, found.groups, liftable, search.k, diversity, caps, vectors, content
        )
        if spreading:  # exposure has a say in which items are listed, but not in their order
            merit = utility[picks] - arm.weights[_EXPOSURE] * objectives[_EXPOSURE, picks]
            listed = merit, found.groups[picks], liftable[picks], len(picks), diversity
            picks = picks[
                arm.diversifier.select(*listed, NO_CAPS, vectors[picks] if content else vectors, content)
            ]
        return Slate(
            query, cursor, now, arm, policy, options, search, found, objectives, utility, picks,
            found.catalog.ids.texts(found.rows[picks]), found.keys[picks], found.groups[picks],
            (started, retrieved, scored, perf_counter()),
        )  # fmt: skip

    def _search(
        self, query: Query, options: dict[str, Any], arm: Policy, cursor: Cursor, user: UserState
    ) -> Search:
        excluded = user.hidden
        if len(cursor.shown) or "exclude" in options:
            named = keys_of(options["exclude"]) if "exclude" in options else NO_KEYS
            excluded = np.concatenate((excluded, cursor.shown, named))
        return Search(
            self._vector(query.embedding or []) if query.item_id is None else query.item_id,
            max(0, min(options["k"], MAX_LIST - len(cursor.shown))),
            arm.floor,
            excluded,
            self._groups(options.get("skin_tones")),
            self._filter(options["filters"]) if "filters" in options else (),
            tuple(options.get("exclude_same", ())),
            tuple(options["max_per"].items()) if "max_per" in options else (),
            DISCOVERY_SPARE if options["policy"] == "discovery" and options["diversity"] else SPARE,
        )

    def _filter(self, rules: dict[str, Any]) -> Filter:
        conditions = parse_filter(rules)
        for condition in conditions:
            self.retriever.check_attribute(condition.attribute, numeric=condition.has_bounds)
        return conditions

    def _vector(self, embedding: list[float]) -> NDArray[np.float32]:
        return np.asarray(checked_vectors([embedding], self.retriever.dimensions, ["the query"])[0])

    def _groups(self, skin_tones: list[str] | None) -> NDArray[np.bool_]:
        if not skin_tones:
            return self._all_groups
        wanted = np.zeros_like(self._all_groups)
        wanted[[self.retriever.tones.group_of(label) for label in skin_tones]] = True
        return wanted

    def _objectives(self, found: Candidates, arm: Policy, user: UserState, now: float) -> NDArray[np.float64]:
        objectives = np.zeros((len(arm.objectives), len(found.rows)))
        objectives[0] = found.relevance
        if model := self.model:
            features = model.history.features(
                self.retriever,
                found.catalog,
                found.focal_row,
                found.rows,
                found.keys,
                found.relevance,
                user.saves,
                now,
            )
            lifts(features, model.coefficients, model.intercepts, model.base_rates, objectives[_LEARNED])
        for row, name in enumerate(arm.boosts, _EXPOSURE + 1):
            objectives[row] = found.catalog.numbers(name, found.rows)
        return objectives


def _triggers(arm: Policy, found: Candidates) -> bool:
    """A query by vector has no attributes, so its nearest item stands in for it."""
    rows = found.rows[:1] if found.focal_row == ABSENT else np.array([found.focal_row])
    return bool(found.catalog.passing(arm.trigger, rows).all())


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
