"""Which settings a request is served with: the service's own, or those of the user's experiment arm."""

from bisect import bisect_right
from collections.abc import Collection
from itertools import accumulate
from typing import Any

import numpy as np

from evenrank.catalog.attributes import attribute_name
from evenrank.catalog.filters import Filter, parse_filter
from evenrank.catalog.keys import ABSENT, key_of
from evenrank.catalog.protocol import Catalog
from evenrank.engine.queries import Query
from evenrank.engine.settings import Experiment, Ranking, Settings, Variant
from evenrank.errors import InputError
from evenrank.ranking.diversify import DEFAULT_DIVERSITY, Diversifier
from evenrank.ranking.engagement import ACTIONS
from evenrank.ranking.metrics import default_first_screen

BUILT_IN: dict[str, Any] = {
    "k": 20,
    "policy": "inclusive",
    "diversity": DEFAULT_DIVERSITY,
    "content_diversity": 0.0,
}


def overlaid(options: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Filters and caps combine by attribute, and exclusions add up: a request keeps the defaults it does not name."""
    merged = options | over
    for name in ("filters", "max_per"):
        if name in options and name in over:
            merged[name] = {attribute_name(key): rule for key, rule in (options[name] | over[name]).items()}
    if "exclude" in options and "exclude" in over:
        merged["exclude"] = options["exclude"] + over["exclude"]
    return merged


class Arm:
    """One arm's settings, in the form that the stages use."""

    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        experiment: str | None,
        variant: Variant | None,
    ) -> None:
        ranking, utility = settings.ranking, settings.utility
        self.defaults = BUILT_IN | settings.defaults.chosen()
        if variant:
            ranking = ranking.model_copy(update=variant.ranking.model_dump(exclude_unset=True))
            utility = utility.model_copy(update=variant.utility.model_dump(exclude_unset=True))
            self.defaults = overlaid(self.defaults, variant.chosen())
        self.experiment, self.variant = experiment, variant.name if variant else None
        self.name = f"{experiment}/{variant.name}" if variant else ""  # exposure is counted under it
        self.floor = ranking.floor
        self.trigger = parse_filter(ranking.trigger)
        self.theta = ranking.theta
        self.first_screen = _first_screen(ranking.first_screen, catalog.tones.unlabelled)
        self.diversifier = diversifier_for(ranking, catalog.tones.unlabelled)
        self.boosts = {f"boost:{name}": attribute_name(name) for name in utility.boosts}  # by objective
        self.weights = {name: float(getattr(utility, name)) for name in ("relevance", *ACTIONS, "exposure")}
        self.weights |= {f"boost:{name}": float(weight) for name, weight in utility.boosts.items()}
        for name in ranking.trigger:
            catalog.check_attribute(name)
        for name in utility.boosts:
            catalog.check_attribute(name, numeric=True)

    def options(self, query: Query) -> dict[str, Any]:
        values = query.__dict__
        return overlaid(
            self.defaults, {name: values[name] for name in query.model_fields_set if values[name] is not None}
        )


def diversifier_for(ranking: Ranking, tones: int) -> Diversifier:
    first_screen = _first_screen(ranking.first_screen, tones)
    return Diversifier(tones, ranking.theta, ranking.sigma, ranking.window, first_screen)


def _first_screen(setting: int | None, tones: int) -> int:
    if setting is not None and setting < tones:
        raise InputError(f"ranking.first_screen is {setting}, and {tones} tones need at least {tones} places")
    return setting or default_first_screen(tones)


class _Split:
    def __init__(self, experiment: Experiment, settings: Settings, catalog: Catalog) -> None:
        self.name, self.trigger = experiment.name, parse_filter(experiment.trigger)
        self.arms = [Arm(settings, catalog, experiment.name, variant) for variant in experiment.variants]
        self._experiment = experiment
        for name in experiment.trigger:
            catalog.check_attribute(name)

    def arm_for(self, user_id: str) -> Arm | None:
        arm = arm_of(self._experiment, user_id)
        return None if arm is None else self.arms[arm]


def arm_of(experiment: Experiment, user_id: str) -> int | None:
    """The index of the user's variant. Enrolment is a separate draw, so more traffic moves nobody to another arm."""
    seed = f"{experiment.name}\0{experiment.salt}\0{user_id}"
    if key_of(f"enrol\0{seed}") >= experiment.traffic * 2**63:
        return None
    bounds = list(accumulate(variant.weight for variant in experiment.variants))
    return bisect_right(bounds[:-1], key_of(f"arm\0{seed}") / 2**63 * bounds[-1])


class Arms:
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self.standard = Arm(settings, catalog, None, None)
        self._splits = [_Split(experiment, settings, catalog) for experiment in settings.experiments]
        self._catalog = catalog
        self.all = [self.standard, *(arm for split in self._splits for arm in split.arms)]

    def choose(self, query: Query, running: Collection[str]) -> Arm:
        """A request that names its own policy or diversity takes no part in an experiment."""
        if query.user_id is not None and query.policy is None and query.diversity is None:
            for split in self._splits:
                arm = split.arm_for(query.user_id) if split.name in running else None
                if arm and self._triggers(split.trigger, query.item_id):
                    return arm
        return self.standard

    def _triggers(self, trigger: Filter, item_id: str | None) -> bool:
        # A query by vector has no focal item, so it never matches a trigger.
        if not trigger or item_id is None:
            return not trigger
        table, rows = self._catalog.gather(np.array([key_of(item_id)]))
        return bool(rows[0] != ABSENT and table.passing(trigger, rows)[0])
