"""Finds the ranking settings that diversify most while keeping a given share of relevance."""

import tomllib
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import tomli_w
from matplotlib.figure import Figure
from tqdm import tqdm

from ranking.diversify import DEFAULT_DIVERSITY
from retrieval.errors import InputError
from retrieval.reading.writing import replacing
from service.engine import Engine
from service.jobs.evaluate import measure, sample_ids

FLOORS = (0.2, 0.25, 0.35, 0.5, 0.65, 0.8, 0.9)  # none lower, or unrelated items would be lifted
THETAS = (40.0, 8.0, 3.0, 2.0, 1.4, 1.0, 0.6, 0.1)
GENTLE_DIALS = (0.25, 0.1, 0.0)  # without the promise on tones, for a very high --keep
SAME_COVERAGE = 0.005


@dataclass
class Trial:
    floor: float
    theta: float
    diversity: float
    div_at_k: float
    entropy: float
    relevance_kept: float


@dataclass
class Tuning:
    trials: list[Trial]
    current: Trial
    best: Trial
    unseen: Trial  # the best settings, on focal items that played no part in choosing them


def tune(engine: Engine, keep: float, sample: int = 1_500, seed: int = 0) -> Tuning:
    """The best has the highest Div@k; among those within half a point of it, the most even lists."""
    ids = sample_ids(engine.retriever, 2 * sample, seed)
    seen, unseen = ids[::2], ids[1::2] or ids
    standard = engine.policies.standard
    grid = [*product(FLOORS, THETAS, [DEFAULT_DIVERSITY]), *product([0.25], [2.0], GENTLE_DIALS)]
    trials = [_trial(engine, seen, *point) for point in tqdm(grid, "Trying settings", delay=1)]
    if not any(trial.entropy for trial in trials):
        raise InputError(
            "no list holds two tones, so there is nothing to tune; give the catalog a skin_tone column"
        )
    allowed = [trial for trial in trials if trial.relevance_kept >= keep - 1e-6]
    if not allowed:
        most = max(trial.relevance_kept for trial in trials)
        raise InputError(f"no setting keeps {keep:.1%} of relevance, as the most is {most:.1%}; lower --keep")
    coverage = max(trial.div_at_k for trial in allowed) - SAME_COVERAGE
    best = max(
        (one for one in allowed if one.div_at_k >= coverage),
        key=lambda one: (round(one.entropy, 3), one.floor),
    )
    current = _trial(engine, seen, standard.floor, standard.theta, standard.defaults["diversity"])
    return Tuning(trials, current, best, _trial(engine, unseen, best.floor, best.theta, best.diversity))


def _trial(engine: Engine, focal_ids: list[str], floor: float, theta: float, diversity: float) -> Trial:
    settings = engine.settings
    changed = {
        "ranking": settings.ranking.model_copy(update={"floor": floor, "theta": theta}),
        "defaults": settings.defaults.model_copy(update={"diversity": diversity}),
    }
    found = measure(
        Engine(engine.retriever, settings.model_copy(update=changed), engine.model), "inclusive", focal_ids
    )
    return Trial(floor, theta, diversity, found["div_at_k"], found["entropy"], found["relevance_kept"])


def write_settings(best: Trial, out: Path, config: Path | None) -> None:
    """The settings file that was given, if any, with the tuned values in it."""
    stored: dict[str, Any] = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
    stored.setdefault("ranking", {}).update(floor=best.floor, theta=best.theta)
    stored.setdefault("defaults", {}).update(diversity=best.diversity)
    with replacing(out) as draft:
        if stored.keys() & {"read_key", "admin_key", "redis_url"}:
            Path(draft.name).chmod(0o600)
        tomli_w.dump(stored, draft)


def plot(tuning: Tuning, keep: float, out: Path) -> None:
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    panels = {
        "div_at_k": "Div@k: share of lists with every tone",
        "entropy": "Evenness: mean entropy of a list, bits",
    }
    for axes, (name, title) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for floor in FLOORS:
            line = [one for one in tuning.trials if (one.floor, one.diversity) == (floor, DEFAULT_DIVERSITY)]
            axes.plot(
                [one.relevance_kept for one in line],
                [getattr(one, name) for one in line],
                ".-",
                label=f"floor {floor}",
            )
        for trial, label, marker, size in (
            (tuning.current, "current", "o", 70),
            (tuning.best, "chosen", "*", 220),
        ):
            axes.scatter(
                trial.relevance_kept,
                getattr(trial, name),
                size,
                "none",
                marker,
                edgecolors="black",
                label=label,
                zorder=3,
            )
        axes.annotate(
            "along each line, θ falls to the left", (0.02, 0.02), xycoords="axes fraction", color="grey"
        )
        axes.axvline(keep, color="grey", linestyle=":", label=f"keep {keep:g}")
        axes.set(xlabel="Relevance kept", title=title)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(out, dpi=130)
