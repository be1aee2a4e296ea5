"""The two models' plots, as SVG files."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from evenrank.experiments.concentration.market import Market, simulate
from evenrank.experiments.concentration.urn import Urn
from evenrank.experiments.drawing import INK, RULE, colour, draw_lorenz, panels, styled, svg
from evenrank.experiments.output import write_files

SAMPLE_PATHS = 40
DASHED = "tfidf"  # it lies on top of r1
SETTING_NAMES = {"delta": "Salience of a recommendation, δ", "k": "Weight of distance, k"}


def write_urn(folder: Path, urn: Urn, result: dict[str, Any], seed: int) -> list[str]:
    with styled():
        files = {"urn.svg": svg(_urn(urn, result, seed)), "urn-map.svg": svg(_urn_map(urn, result["sweep"]))}
    write_files(folder, files)
    return list(files)


def write_market(folder: Path, market: Market, result: dict[str, Any], seed: int) -> list[str]:
    with styled():
        files = {
            "market.svg": svg(_market(result)),
            "market-map.svg": svg(_market_map(market, seed)),
            "market-sensitivity.svg": svg(_sensitivity(result["sensitivity"])),
        }
    write_files(folder, files)
    return list(files)


def _urn(urn: Urn, result: dict[str, Any], seed: int) -> Figure:
    """Figures 3 to 5."""
    figure, (function, paths) = panels(2, 4.2, width_ratios=(2, 3))
    share = np.linspace(0, 1, 401)
    function.plot(share, share, color=RULE, linestyle=":")
    function.plot(share, Urn(r=1, s=urn.s).chance_of_white(share), color=colour(0), label="recommended")
    function.plot(share, urn.chance_of_white(share), color=colour(1), linewidth=2, label="bought")
    for point, stable in zip(result["fixed_points"], result["stable"], strict=True):
        function.plot(point, point, "o", color=INK, markerfacecolor=INK if stable else "white")
        function.annotate(f"{point:.2f}", (point, point), (6, -12), textcoords="offset points")
    function.set_title(f"p = {urn.p:g}, r = {urn.r:g}, s = {urn.s:g}")
    function.set(xlabel="White's share so far", ylabel="Chance that white is next")
    function.legend(loc="upper left")

    ends = np.array([outcome["share"] for outcome in result["outcomes"]])
    purchases = result["settings"]["purchases"]
    drawn = np.unique(np.geomspace(1, purchases, 300).round().astype(int))
    for path in urn.paths(SAMPLE_PATHS, purchases, seed):
        nearest_end = int(np.abs(ends - path[-1]).argmin())
        paths.plot(drawn, path[drawn], color=colour(1 + nearest_end), linewidth=0.7, alpha=0.6)
    paths.axhline(urn.p, color=INK, linestyle="--", linewidth=1, label="with no recommender")
    for index, outcome in enumerate(result["outcomes"], 1):
        label = f"to {outcome['share']:.2f}: {outcome['probability']:.0%}"
        paths.plot([], [], color=colour(index), label=label)
    paths.set_title(f"{SAMPLE_PATHS} simulated markets")
    paths.set(xlabel="Purchases", ylabel="White's share", ylim=(0, 1), xscale="log")
    paths.xaxis.set_major_formatter("{x:,.0f}")
    paths.legend(loc="lower right")
    return figure


def _urn_map(urn: Urn, sweep: dict[str, Any]) -> Figure:
    """Figure 6."""
    figure, (axes,) = panels(1, 5)
    figure.set_figwidth(6.5)
    image = axes.pcolormesh(
        sweep["p"], sweep["r"], sweep["gini_change"], cmap="RdBu_r", norm=CenteredNorm(), rasterized=True
    )
    axes.plot(urn.p, urn.r, "o", color=INK, markerfacecolor="white")
    axes.set_title(f"Expected change in the Gini, s = {urn.s:g}")
    axes.set(xlabel="Preference for white, p", ylabel="Strength of the recommender, r")
    figure.colorbar(image, label="Above zero, sales concentrate")
    return figure


def _market(result: dict[str, Any]) -> Figure:
    recommenders = result["recommenders"]
    figure, (curves, tradeoff) = panels(2, 4.4)
    draw_lorenz(curves, [row["lorenz"] for row in recommenders.values()], "sales")
    curves.lines[1 + list(recommenders).index(DASHED)].set_linestyle("--")
    labels = [f"{name}, Gini {row['gini']:.3f}" for name, row in recommenders.items()]
    curves.legend(curves.lines[1:], labels, loc="upper left")
    curves.set_title(f"Mean Lorenz curves of {result['settings']['runs']:,} simulated maps")
    for index, (name, row) in enumerate(recommenders.items()):
        reach = [1.96 * (row[key] or 0) for key in ("utility_se", "gini_se")]
        tradeoff.errorbar(row["gini"], row["utility"], reach[0], reach[1], "o", color=colour(index))
        offset = (-6, -12) if name == DASHED else (-6, 5)
        tradeoff.annotate(name, (row["gini"], row["utility"]), offset, textcoords="offset points", ha="right")
    tradeoff.set_title("Concentration and shoppers' utility")
    tradeoff.set(xlabel="Gini of sales", ylabel="Mean utility of a purchase")
    tradeoff.grid()
    tradeoff.margins(0.22, 0.1)
    return figure


def _market_map(market: Market, seed: int) -> Figure:
    """Figure 8, with each product drawn in proportion to its sales."""
    run, shown = simulate(market, seed, 0), ("none", "r1", "discovery")
    figure, axes = panels(len(shown), 3.9, sharex=True, sharey=True)
    for panel, name in zip(axes, shown, strict=True):
        sales = run.after[name].sales.sum(axis=0)
        shade = colour(list(run.after).index(name))
        areas = 3 + 4000 * sales / sales.sum()
        panel.scatter(run.products[:, 0], run.products[:, 1], areas, shade, alpha=0.5, linewidths=0)
        panel.scatter(run.shoppers[:, 0], run.shoppers[:, 1], 14, INK, marker="+", linewidths=0.8)
        panel.set(title=name, xticks=[], yticks=[])
    caption = "One simulated map. Crosses are shoppers; a circle's area is a product's sales."
    figure.supxlabel(caption, size=10)
    return figure


def _sensitivity(sweeps: dict[str, list[dict[str, Any]]]) -> Figure:
    figure, axes = panels(len(sweeps), 4, sharey=True)
    for panel, (setting, points) in zip(axes, sweeps.items(), strict=True):
        for index, name in enumerate(points[0]["recommenders"]):
            rows = [point["recommenders"][name] for point in points]
            reach = [1.96 * (row["gini_se"] or 0) for row in rows]
            values = [point["value"] for point in points]
            ginis, style = [row["gini"] for row in rows], "o--" if name == DASHED else "o-"
            panel.errorbar(values, ginis, reach, fmt=style, color=colour(index), markersize=4, label=name)
        panel.set_xlabel(SETTING_NAMES[setting])
        panel.grid(axis="y")
    axes[0].set(title="Simulated Gini of sales, with 95% intervals")
    axes[1].legend()
    return figure
