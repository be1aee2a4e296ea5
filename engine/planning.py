"""Turns a query and its arm's settings into a search, and checks them against the catalog."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenrank.catalog.filters import Filter, parse_filter
from evenrank.catalog.items import unit_vectors
from evenrank.catalog.keys import Keys, keys_of
from evenrank.catalog.protocol import Catalog
from evenrank.engine.arms import Arm
from evenrank.engine.queries import MAX_LIST, Query
from evenrank.errors import InputError
from evenrank.ranking.engagement import ACTIONS
from evenrank.retrieval.search import POOL, Search
from evenrank.retrieval.source import Seed


class Planner:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._all_groups = np.ones(catalog.tones.unlabelled + 1, np.bool_)

    def check_defaults(self, arm: Arm) -> None:
        self._groups(arm.defaults.get("skin_tones"))
        self._filter(arm.defaults.get("filters", {}))
        for option in ("max_per", "exclude_same"):
            for name in arm.defaults.get(option, ()):
                self._catalog.check_attribute(name)

    def search(
        self, query: Query, options: dict[str, Any], floor: float, shown: Keys, hidden: Keys
    ) -> Search:
        """`shown` are the items of earlier pages, and `hidden` those that the user hid."""
        excluded = np.concatenate((hidden, shown)) if len(shown) else hidden
        if "exclude" in options:
            excluded = np.concatenate((excluded, keys_of(options["exclude"])))
        return Search(
            seeds=self._seeds(query),
            k=max(0, min(options["k"], MAX_LIST - len(shown))),
            floor=floor,
            excluded=excluded,
            groups=self._groups(options.get("skin_tones")),
            filter=self._filter(options["filters"]) if "filters" in options else (),
            exclude_same=tuple(options.get("exclude_same", ())),
            caps=tuple(options["max_per"].items()) if "max_per" in options else (),
        )

    def _seeds(self, query: Query) -> list[Seed]:
        if query.item_id is not None:
            return [query.item_id]
        return list(checked_vectors([query.embedding or []], self._catalog.dimensions, ["the query"]))

    def _filter(self, rules: dict[str, Any]) -> Filter:
        conditions = parse_filter(rules)
        for condition in conditions:
            if condition.attribute == "skin_tone":
                raise InputError("skin_tone is no attribute to filter on; name the ranges in `skin_tones`")
            self._catalog.check_attribute(condition.attribute, numeric=condition.has_bounds)
        return conditions

    def _groups(self, skin_tones: list[str] | None) -> NDArray[np.bool_]:
        if not skin_tones:
            return self._all_groups
        wanted = np.zeros_like(self._all_groups)
        wanted[[self._catalog.tones.group_of(label) for label in skin_tones]] = True
        return wanted


def pool_size(options: dict[str, Any], arm: Arm, has_model: bool) -> int:
    """Where relevance alone decides, only the nearest items of each tone can be listed, and no pool is needed."""
    weights = arm.weights
    diversified = options["policy"] != "utility" and options["diversity"]
    more_than_relevance = (
        weights["relevance"] < 0
        or (has_model and any(weights[action] for action in ACTIONS))
        or (arm.boosts and any(weights[boost] for boost in arm.boosts))
        or (diversified and options["policy"] == "discovery" and weights["exposure"])
        or (diversified and options["content_diversity"])
    )
    return POOL if more_than_relevance else 0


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
