"""The report's plots. An arm has one colour throughout, and every bar on an estimate is a 95% interval."""

from collections.abc import Callable
from statistics import median_low

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from evenrank.experiments.drawing import INK, as_percent, colour, draw_lorenz, panels
from evenrank.experiments.outcomes import OUTCOMES, PER_LIST, effect_label
from evenrank.experiments.study import Result
from evenrank.experiments.verdict import percent

TONE_RAMP = LinearSegmentedColormap.from_list("tones", ["#f2dcc4", "#d3a273", "#96603a", "#432818"])
UNORDERED_RAMP = LinearSegmentedColormap.from_list("groups", ["#d5e6f5", "#123f66"])
LABEL_LENGTH = 36
GROUP_WIDTH = 0.72  # of the arms' marks at one place on an axis


def short(label: str, length: int = LABEL_LENGTH) -> str:
    return label if len(label) <= length else f"{label[: length - 5]}…{label[-4:]}"


def forest(
    report: Result,
    columns: dict[str, list[Result]],
    label: Callable[[Result], str],
    margin: float | None = None,
) -> Figure | None:
    """A panel for each column, and a line for each label. Panels share their lines."""
    columns = {
        title: found
        for title, rows in columns.items()
        if (found := [row for row in rows if row["change"] is not None])
    }
    labels = list(dict.fromkeys(label(row) for rows in columns.values() for row in rows))
    if not labels:
        return None
    variants = report["variants"]
    figure, axes = panels(len(columns), 1 + len(labels) * (0.16 + 0.11 * min(len(variants), 6)), sharey=True)
    for panel, (title, rows) in zip(axes, columns.items(), strict=True):
        placed = []
        for index, variant in enumerate(variants):
            own = [row for row in rows if row["variant"] == variant]
            places = [labels.index(label(row)) + _dodge(index, len(variants)) for row in own]
            placed += [(at, row, colour(index + 1)) for at, row in zip(places, own, strict=True)]
            panel.hlines(places, *_ends(own), colors=colour(index + 1), linewidth=2)
            panel.plot([row["change"] for row in own], places, "o", color=colour(index + 1), markersize=5.5)
        panel.axvline(0, color=INK, linewidth=0.8)
        if margin:
            panel.axvline(-margin, color="#b3261e", linewidth=1, linestyle="--")
        panel.set_title(title)
        panel.grid(axis="x")
        panel.spines["left"].set_visible(False)
        _clip(panel, placed)
        as_percent(panel.xaxis, signed=True, ticks=max(3, 7 // len(columns)))
    axes[0].set_yticks(range(len(labels)), [short(text) for text in labels])
    axes[0].set_ylim(len(labels) - 0.5, -0.5)
    return figure


def by_outcome(rows: list[Result], outcomes: tuple[str, ...]) -> dict[str, list[Result]]:
    return {
        effect_label(name, own[0]["model"]): own
        for name in outcomes
        if (own := [row for row in rows if row["outcome"] == name and row["change"] is not None])
    }


def series(report: Result, estimates: list[Result], step: str, title: str) -> Figure | None:
    """Saves and deeper-tone saves along `step`."""
    if not (columns := by_outcome(estimates, PER_LIST)):
        return None
    figure, axes = panels(len(columns), 3)
    for panel, (name, rows) in zip(axes, columns.items(), strict=True):
        placed = []
        for index, variant in enumerate(report["variants"]):
            own = [row for row in rows if row["variant"] == variant]
            places = [row[step] + _dodge(index, len(report["variants"])) / 2 for row in own]
            placed += [(at, row, colour(index + 1)) for at, row in zip(places, own, strict=True)]
            panel.vlines(places, *_ends(own), colors=colour(index + 1), alpha=0.55)
            panel.plot(places, [row["change"] for row in own], "o", color=colour(index + 1), markersize=4)
        panel.axhline(0, color=INK, linewidth=0.8)
        panel.set(title=name, xlabel=title)
        panel.grid(axis="y")
        panel.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
        _clip(panel, placed, upright=True)
        as_percent(panel.yaxis, signed=True)
    return figure


def exposure(report: Result) -> Figure:
    figure, (listed, shares, entropy) = panels(3, 3.3)
    arms, edges = report["exposure"]["arms"], report["exposure"]["entropy_edges"]
    for index, (arm, seen) in enumerate(arms.items()):
        tone_shares = list(report["arms"][arm]["tone_shares"].values())
        for panel, heights in ((listed, seen["tones_in_list"]), (shares, tone_shares)):
            places = np.arange(len(heights)) + _dodge(index, len(arms))
            panel.bar(places, heights, GROUP_WIDTH / len(arms), color=colour(index))
        entropy.stairs(seen["entropy_histogram"], edges, color=colour(index), linewidth=1.8)
    listed.set_title(f"Lists, by tones in their top {report['k']}")
    listed.set(xlabel="Tones", xticks=range(len(report["tones"]) + 1))
    shares.set_title("Labelled impressions, by tone")
    _tone_ticks(shares, report["tones"])
    entropy.set(title="Users, by entropy of exposure", xlabel="Bits")
    for panel in (listed, shares, entropy):
        panel.grid(axis="y")
        as_percent(panel.yaxis)
    return figure


def focal_tones(report: Result) -> Figure | None:
    arms = report["exposure"]["arms"]
    focal = [tone for tone in report["tones"] if any(tone in seen["by_focal_tone"] for seen in arms.values())]
    if not focal:
        return None
    figure, axes = panels(len(arms), 1.3 + 0.36 * len(focal), sharey=True)
    for panel, (arm, seen) in zip(axes, arms.items(), strict=True):
        left = np.zeros(len(focal))
        for index, shade in enumerate(tone_colours(report)):
            widths = [
                seen["by_focal_tone"][tone]["shares"][index] if tone in seen["by_focal_tone"] else 0
                for tone in focal
            ]
            bars = panel.barh(
                range(len(focal)), widths, 0.74, left, color=shade, edgecolor="white", linewidth=0.6
            )
            labels = [f"{width:.0%}" if width > 0.033 * len(arms) else "" for width in widths]
            ink = "white" if sum(to_rgb(shade)) < 1.6 else "#2a1a10"
            panel.bar_label(bars, labels, label_type="center", size=8.5, color=ink)
            left += widths
        panel.set(title=short(arm, max(7, 60 // len(arms))), xlim=(0, 1), xticks=[])
        panel.spines[["left", "bottom"]].set_visible(False)
    labels = [f"Focal item: {short(tone, 20).replace('_', ' ')}" for tone in focal]
    axes[0].set_yticks(range(len(focal)), labels)
    axes[0].invert_yaxis()
    return figure


def tone_colours(report: Result) -> list[str]:
    """Skin-like shades only where the groups' order is known."""
    ramp = TONE_RAMP if report["deeper_tones"] else UNORDERED_RAMP
    return [to_hex(shade) for shade in ramp(np.linspace(0, 1, len(report["tones"])))]


def lorenz(report: Result) -> Figure:
    figure, axes = panels(2, 3.8)
    for panel, unit, key in zip(axes, ("impressions", "saves"), ("gini", "gini_saves"), strict=True):
        draw_lorenz(panel, [curves[unit] for curves in report["lorenz"].values()], unit)
        labels = [f"Gini {arm[key]:.3f}, {short(name, 20)}" for name, arm in report["arms"].items()]
        panel.legend(panel.lines[1:], labels, loc="upper left")
        panel.set_title(unit.capitalize())
    return figure


def persistence(report: Result) -> Figure | None:
    means = report["persistence"]["means"]
    outcomes = list(dict.fromkeys(row["outcome"] for row in means))
    if not outcomes:
        return None
    groups = [*report["arms"], None]
    figure, axes = panels(len(outcomes), 1.1 + 0.34 * len(groups), sharey=True)
    for panel, name in zip(axes, outcomes, strict=True):
        for row in (row for row in means if row["outcome"] == name):
            place = groups.index(row["variant"])
            shade = colour(place) if row["variant"] else "#11151a"
            panel.hlines(place, row["low"], row["high"], colors=shade, linewidth=2)
            panel.plot(row["mean"], place, "o" if row["variant"] else "D", color=shade, markersize=5.5)
        panel.set_title(OUTCOMES[name].label.removesuffix(" of saves"), size=9.5)
        panel.grid(axis="x")
        panel.spines["left"].set_visible(False)
        panel.xaxis.set_major_locator(MaxNLocator(3))
        if name == "saved_all_tones":
            as_percent(panel.xaxis, ticks=3)
    axes[0].set_yticks(range(len(groups)), [short(arm, 20) if arm else "all, after launch" for arm in groups])
    axes[0].set_ylim(len(groups) - 0.5, -0.5)
    return figure


def _ends(rows: list[Result]) -> tuple[list[float], list[float]]:
    return [row["low"] for row in rows], [row["high"] for row in rows]


def _clip(panel: Axes, placed: list[tuple[float, Result, str]], upright: bool = False) -> None:
    """An extreme interval ends in an arrow, so as not to flatten the rest. Each row has a place and colour."""
    lows, highs = _ends([row for _, row, _ in placed])
    ceiling = max(1, 2 * median_low(highs))
    if max(highs) <= ceiling:
        return
    (panel.set_ylim if upright else panel.set_xlim)(min(0, *lows) - 0.05 * ceiling, ceiling)
    for place, row, shade in placed:
        edge = (place, ceiling) if upright else (ceiling, place)
        if row["high"] > ceiling:
            panel.plot(*edge, "^" if upright else ">", color=shade, markersize=6, clip_on=False)
        if row["change"] > ceiling:
            panel.annotate(
                percent(row["change"]),
                edge,
                (0, -7) if upright else (-7, 0),
                textcoords="offset points",
                ha="center" if upright else "right",
                va="top" if upright else "center",
                size=8.5,
                color=shade,
                bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
            )


def _dodge(index: int, count: int) -> float:
    return (index - (count - 1) / 2) * GROUP_WIDTH / count


def _tone_ticks(panel: Axes, tones: list[str]) -> None:
    labels = [short(tone, 16).replace("_", "\n") for tone in tones]
    panel.set_xticks(range(len(tones)), labels, size=9, rotation=90 if len(tones) > 5 else 0)
