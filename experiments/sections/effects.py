"""User-level treatment effects: Table 1, and its variations in appendices D and F."""

from dataclasses import asdict

import polars as pl

from evenrank.experiments.outcomes import OUTCOMES, TABLE_1
from evenrank.experiments.regression import Estimate
from evenrank.experiments.study import LeftOut, Result, Study
from evenrank.experiments.traits import grouped

OTHER_OUTCOMES = ("successful_queries", "days_active", "queries", "clicks", "hides", "purchases", "revenue")
MAX_PROFILES = 5000  # distinct combinations of controls
MAX_DESIGN = 30_000_000  # numbers in the largest regression, which has two cells for each profile and day


def table_1(study: Study) -> list[Result]:
    """All four results for each variant, with a note in place of any that the log cannot give."""
    results = []
    for name in TABLE_1:
        if study.has(name):
            results += study.compare(study.users, name)
        else:
            absent = asdict(Estimate(OUTCOMES[name].model, note=study.why_missing(name)))
            results += [{"variant": variant, "outcome": name, **absent} for variant in study.variants]
    return sorted(results, key=lambda result: study.variants.index(result["variant"]))


def other_outcomes(study: Study) -> list[Result]:
    return [row for name in study.available(OTHER_OUTCOMES) for row in study.compare(study.users, name)]


def least_squares(study: Study) -> list[Result]:
    return [row for name in study.available(TABLE_1) for row in study.compare(study.users, name, "ols")]


def adjusted(study: Study) -> Result:
    users, controls = with_controls(study)
    if not controls:
        raise LeftOut("it needs a users file, or rows from before the experiment (period = before)")
    names = [name.removeprefix("trait:").replace("before:activity", "earlier activity") for name in controls]
    effects = [
        row for name in study.available(TABLE_1) for row in study.compare(users, name, controls=controls)
    ]
    return {"controls": names, "effects": effects}


def with_controls(study: Study) -> tuple[pl.DataFrame, list[str]]:
    """The users, and the columns to adjust for: earlier activity, then as many traits as fit."""
    users, candidates = study.users, list(study.traits)
    if len(study.before) and (activity := grouped(users["before:queries"])) is not None:
        users = users.with_columns(activity.alias("before:activity"))
        candidates.insert(0, "before:activity")
    days = study.during["day"].n_unique() or 1
    limit = min(MAX_PROFILES, MAX_DESIGN // (2 * days * (days + 50)))
    controls: list[str] = []
    for name in candidates:
        if users.select(*controls, name).n_unique() <= limit:
            controls.append(name)
    return users, controls
