"""The launch questions: does engagement hold, and is the broader consumption wanted?"""

import math

import polars as pl
from scipy.stats import norm

from evenrank.experiments.outcomes import TABLE_1
from evenrank.experiments.regression import Z_95
from evenrank.experiments.study import LeftOut, Result, Study

GUARDRAILS = ("saves", "purchases", "revenue")
DECISIVE = tuple(dict.fromkeys(TABLE_1 + GUARDRAILS))
DETECTABLE = Z_95 + float(norm.ppf(0.8))  # standard errors, for 80% power at the 5% level


def variance_reduction(study: Study) -> list[Result]:
    """CUPED as a regression: each outcome on the arm, its own earlier value, and having no history."""
    study.require_history()
    results = []
    for name in study.available(DECISIVE):
        earlier = pl.col(f"before:{name}")
        users = study.users.with_columns(earlier=earlier.fill_null(0), no_history=earlier.is_null())
        reduced = study.compare(users, name, "ols", controls=["earlier", "no_history"])
        for row, plain in zip(reduced, study.compare(users, name, "ols"), strict=True):
            removed = 1 - (row["se"] / plain["se"]) ** 2 if row["se"] and plain["se"] else None
            results.append(row | {"variance_removed": removed})
    return results


def non_inferiority(study: Study, margin: float, reduced: list[Result]) -> list[Result]:
    """A guardrail `holds` if its whole interval is above -margin, is `worse` if below, or `undecided`."""
    results = []
    for name in study.available(GUARDRAILS):
        for row in _best_estimates(study, name, reduced):
            if row["change"] is None:
                state = "not_estimable"
            else:
                state = "holds" if row["low"] > -margin else "worse" if row["high"] < -margin else "undecided"
            results.append(row | {"margin": margin, "state": state})
    return results


def power(study: Study, margin: float, reduced: list[Result]) -> list[Result]:
    """The smallest relative change that this sample would find four times in five."""
    results = []
    for name in study.available(DECISIVE):
        for row in _best_estimates(study, name, reduced):
            if row["change"] is not None:
                smallest = DETECTABLE * row["se"] / row["control_mean"]
                needed = math.ceil(row["users"] * (smallest / margin) ** 2) if name in GUARDRAILS else None
                place = {key: row[key] for key in ("variant", "outcome", "users", "variance_reduced")}
                results.append(place | {"smallest_effect": smallest, "users_for_margin": needed})
    return results


def _best_estimates(study: Study, outcome: str, reduced: list[Result]) -> list[Result]:
    """The variance-reduced estimate wherever there is one, even if the plain one looks better."""
    better = {
        row["variant"]: row for row in reduced if row["outcome"] == outcome and row["change"] is not None
    }
    return [
        better.get(row["variant"], row) | {"variance_reduced": row["variant"] in better}
        for row in study.compare(study.users, outcome, "ols")
    ]


def mechanism(study: Study, positions: Result | None) -> list[Result]:
    """Section 5.2's evidence that users want what they save, and do not just save what is moved up."""
    if not study.deeper:
        raise LeftOut(study.why_missing("deeper_saves"))
    saves, deeper = (study.compare(study.users, name) for name in ("saves", "deeper_saves"))
    hides = study.compare(study.users, "hides") if study.has("hides") else None
    rates = study.compare(study.users, "deeper_saves", size="deeper_shown")
    results = []
    for index, variant in enumerate(study.variants):
        places = [
            row
            for row in (positions["each"] if positions else [])
            if (row["variant"], row["outcome"]) == (variant, "deeper_saves") and row["coef"] is not None
        ]
        results.append(
            {
                "variant": variant,
                "deeper_saves_rose": _moved(deeper[index], +1),
                "saves_fell": _moved(saves[index], -1),
                "hides_rose": _moved(hides[index], +1) if hides else None,
                "positions": len(places),
                "positions_up": sum(row["coef"] > 0 for row in places),
                "positions_clearly_up": sum(bool(_moved(row, +1)) for row in places),
                "deeper_save_rate": rates[index],
            }
        )
    return results


def _moved(row: Result, direction: int) -> bool | None:
    return None if row["p"] is None else bool(row["p"] < 0.05 and row["coef"] * direction > 0)
