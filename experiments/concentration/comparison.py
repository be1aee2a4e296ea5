"""Recommenders compared over many maps: Table 1, Lorenz curves, welfare, and sensitivity to δ and k."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import sem, ttest_rel
from tqdm import tqdm

from evenrank.errors import InputError
from evenrank.experiments.concentration.market import Market, simulate
from evenrank.experiments.concentration.recommenders import RECOMMENDERS
from evenrank.ranking.metrics import gini, lorenz

SENSITIVITY = {"delta": (0.0, 5.0, 10.0, 15.0, 20.0, 25.0), "k": (1.0, 2.0, 5.0, 10.0, 15.0, 20.0)}
SENSITIVITY_RUNS = 100
AVERAGED = ("gini", "utility", "welfare", "share_better_off", "accepted", "products_per_shopper")


def compare(market: Market, runs: int, seed: int) -> dict[str, Any]:
    if market.neighbours >= market.shoppers:
        raise InputError(
            f"{market.shoppers} shoppers cannot each have {market.neighbours} neighbours; lower --neighbours"
        )
    if not all(map(math.isfinite, market)):
        raise InputError("a setting is not a number; give each a finite value")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(partial(_measure, market, seed), range(runs))
        measured = list(tqdm(results, "Maps", runs, leave=False, disable=None))
    return {
        "version": 1,
        "simulated": True,
        "settings": market._asdict() | {"runs": runs, "seed": seed},
        "recommenders": {name: _summarise([run[name] for run in measured]) for name in RECOMMENDERS},
    }


def sensitivity(market: Market, runs: int, seed: int) -> dict[str, list[dict[str, Any]]]:
    """Each recommender's Gini as one setting varies and the others stay."""

    def at(setting: str, value: float) -> dict[str, Any]:
        change: dict[str, Any] = {setting: value}
        found = compare(market._replace(**change), min(runs, SENSITIVITY_RUNS), seed)["recommenders"]
        keys = ("gini", "gini_se", "utility")
        return {
            "value": value,
            "recommenders": {name: {key: row[key] for key in keys} for name, row in found.items()},
        }

    return {setting: [at(setting, value) for value in values] for setting, values in SENSITIVITY.items()}


def _measure(market: Market, seed: int, number: int) -> dict[str, dict[str, Any]]:
    run = simulate(market, seed, number)
    gini_before = gini(run.before.sales.sum(axis=0))
    enjoyed = {
        name: (phase.sales * run.utility).sum(axis=1) / market.periods for name, phase in run.after.items()
    }
    return {
        name: {
            "gini_before": gini_before,
            "gini": gini(phase.sales.sum(axis=0)),
            "lorenz": lorenz(phase.sales.sum(axis=0)),
            "utility": enjoyed[name].mean(),
            "welfare": phase.welfare,
            "share_better_off": np.mean(enjoyed[name] > enjoyed["none"]),
            "accepted": phase.accepted,
            "products_per_shopper": np.count_nonzero(phase.sales) / market.shoppers,
        }
        for name, phase in run.after.items()
    }


def _summarise(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """The difference is the paper's: each map's Gini with the recommender, less its Gini before."""
    values = {key: np.array([run[key] for run in runs]) for key in runs[0]}
    difference = values["gini"] - values["gini_before"]
    several = len(runs) > 1
    return {
        **{key: float(values[key].mean()) for key in (*AVERAGED, "gini_before")},
        "gini_sd": float(values["gini"].std(ddof=1)) if several else None,
        "gini_se": float(sem(values["gini"])) if several else None,
        "utility_se": float(sem(values["utility"])) if several else None,
        "difference": float(difference.mean()),
        "difference_se": float(sem(difference)) if several else None,
        "p": float(ttest_rel(values["gini"], values["gini_before"]).pvalue) if np.ptp(difference) else None,
        "share_diversified": float(np.mean(difference < 0)),
        "lorenz": values["lorenz"].mean(axis=0).round(5).tolist(),
    }
