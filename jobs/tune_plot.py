"""Draws the trade-off that `tune` found."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evenrank.catalog.files import replacing
from evenrank.jobs.tune import FLOORS, Trial, Tuning
from evenrank.ranking.diversify import DEFAULT_DIVERSITY

PANELS = {
    "div_at_first_screen": "Share of first screens with every tone",
    "div_at_k": "Div@k: share of lists with every tone",
    "entropy": "Evenness: mean entropy of a list, bits",
}


def plot(tuning: Tuning, keep: float, out: Path) -> None:
    figure = Figure(figsize=(15, 4.4), layout="constrained")
    for axes, measure in zip(figure.subplots(1, len(PANELS)), PANELS, strict=True):
        _draw(axes, tuning, measure, keep)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    with replacing(out) as file:
        figure.savefig(file, format="png", dpi=130)


def _draw(axes: Axes, tuning: Tuning, measure: str, keep: float) -> None:
    def points(*trials: Trial) -> tuple[list[float], list[float]]:
        return [trial.relevance_kept for trial in trials], [getattr(trial, measure) for trial in trials]

    for floor in FLOORS:
        line = [one for one in tuning.trials if (one.floor, one.diversity) == (floor, DEFAULT_DIVERSITY)]
        axes.plot(*points(*line), ".-", label=f"floor {floor}")
    axes.plot(*points(tuning.current), "ko", fillstyle="none", markersize=8, label="current")
    axes.plot(*points(tuning.best), "k*", fillstyle="none", markersize=15, label="chosen")
    axes.axvline(keep, color="grey", linestyle=":", label=f"keep {keep:g}")
    axes.set(xlabel="Relevance kept (along each line, θ falls to the left)", title=PANELS[measure])
    axes.spines[["top", "right"]].set_visible(False)
