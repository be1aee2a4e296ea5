"""Finds the ranking settings that diversify most while keeping a given share of relevance."""

import tomllib
from collections.abc import Callable
from dataclasses import dataclass, fields
from itertools import product
from pathlib import Path
from typing import Any

import tomli_w
from tqdm import tqdm

from evenrank.catalog.files import replacing
from evenrank.engine.pipeline import Engine
from evenrank.errors import InputError
from evenrank.jobs.evaluate import measure
from evenrank.jobs.slates import sample_ids
from evenrank.ranking.diversify import DEFAULT_DIVERSITY
from evenrank.retrieval.search import Candidates, Search

FLOORS = (0.2, 0.25, 0.35, 0.5, 0.65, 0.8, 0.9)  # none lower, or unrelated items would be lifted
THETAS = (40.0, 8.0, 3.0, 2.0, 1.4, 1.0, 0.6, 0.1)
LOW_DIVERSITIES = (0.25, 0.1, 0.0)  # without the promise on tones, for a very high --keep
SAME_COVERAGE = 0.005  # coverages that differ by less count as equal


@dataclass
class Trial:
    floor: float
    theta: float
    diversity: float
    div_at_first_screen: float
    div_at_k: float
    entropy: float
    relevance_kept: float
    tone_shares_by_position: dict[str, float]


@dataclass
class Tuning:
    trials: list[Trial]
    current: Trial
    best: Trial
    unseen: Trial  # the best settings, on focal items that played no part in choosing them


class _CachedSearch:
    """Searches once for all trials at a floor, as nothing else in a trial changes a search."""

    def __init__(self, find_candidates: Callable[[Search], Candidates]) -> None:
        self._find_candidates = find_candidates
        self._shared_by: tuple[float, int] | None = None
        self._found: dict[str, Candidates] = {}

    def __call__(self, search: Search) -> Candidates:
        if (search.floor, search.pool) != self._shared_by:
            self._shared_by, self._found = (search.floor, search.pool), {}
        if (seeds := str(search.seeds)) not in self._found:
            self._found[seeds] = self._find_candidates(search)
        return self._found[seeds]


def tune(engine: Engine, keep: float, sample: int = 1_500, seed: int = 0) -> Tuning:
    """The best has the most even lists among those within half a point of the highest first-screen coverage."""
    ids = sample_ids(engine.catalog.scan(), 2 * sample, seed)
    seen, unseen = ids[::2], ids[1::2] or ids
    standard = engine.arms.standard
    engine = engine.with_settings(engine.settings)
    engine.find_candidates = _CachedSearch(engine.find_candidates)
    grid = [*product(FLOORS, THETAS, [DEFAULT_DIVERSITY]), *product([0.25], [2.0], LOW_DIVERSITIES)]
    trials = [_trial(engine, seen, *point) for point in tqdm(grid, "Trying settings", delay=1)]
    if not any(trial.entropy for trial in trials):
        raise InputError(
            "no list holds two tones, so there is nothing to tune; give the catalog a skin_tone column"
        )
    allowed = [trial for trial in trials if trial.relevance_kept >= keep - 1e-6]
    if not allowed:
        most = max(trial.relevance_kept for trial in trials)
        raise InputError(f"no setting keeps {keep:.1%} of relevance, as the most is {most:.1%}; lower --keep")
    coverage = max(trial.div_at_first_screen for trial in allowed) - SAME_COVERAGE
    covering = [trial for trial in allowed if trial.div_at_first_screen >= coverage]
    best = max(covering, key=lambda trial: (round(trial.entropy, 3), trial.floor))
    current = _trial(engine, seen, standard.floor, standard.theta, standard.defaults["diversity"])
    return Tuning(trials, current, best, _trial(engine, unseen, best.floor, best.theta, best.diversity))


def _trial(engine: Engine, focal_ids: list[str], floor: float, theta: float, diversity: float) -> Trial:
    settings = engine.settings
    changed = {
        "ranking": settings.ranking.model_copy(update={"floor": floor, "theta": theta}),
        "defaults": settings.defaults.model_copy(update={"diversity": diversity}),
    }
    found = measure(engine.with_settings(settings.model_copy(update=changed)), "inclusive", focal_ids)
    found |= {"floor": floor, "theta": theta, "diversity": diversity}
    return Trial(**{field.name: found[field.name] for field in fields(Trial)})


def write_settings(best: Trial, out: Path, config: Path | None) -> None:
    """The settings file that was given, if any, with the tuned values in it."""
    stored: dict[str, Any] = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
    stored.setdefault("ranking", {}).update(floor=best.floor, theta=best.theta)
    stored.setdefault("defaults", {}).update(diversity=best.diversity)
    with replacing(out) as draft:
        if stored.keys() & {"read_key", "admin_key", "redis_url"}:
            Path(draft.name).chmod(0o600)
        tomli_w.dump(stored, draft)
