"""Who gains: effects within groups of users (section 6, appendices G and H)."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.stats import chi2

from evenrank.experiments.outcomes import TABLE_1
from evenrank.experiments.regression import adjust_for_many
from evenrank.experiments.study import LeftOut, Result, Study
from evenrank.experiments.traits import pentile

NEW_USER = "trait:new_user"
PREFERENCES = ("prefers lighter tones", "prefers deeper tones")


def by_trait(study: Study) -> Result:
    if not study.traits:
        raise LeftOut("it needs a users file (--users) with traits that divide the users into groups")
    return _splits(study, study.users, {name.removeprefix("trait:"): name for name in study.traits})


def new_users(study: Study) -> Result:
    if NEW_USER in study.traits:
        return _splits(study, study.users, {"new_user": NEW_USER})
    if study.before.is_empty():
        raise LeftOut("it needs a new_user column in the users file, or rows from before the experiment")
    group = _either(pl.col("before:queries").is_null(), "seen before", "not seen before")
    return _splits(study, study.users.with_columns(group=group), {"history": "group"})


def preference(study: Study) -> Result:
    """Figure 5: users in the top pentile of both measures of history, against the rest."""
    both = (pl.col("exposure") == 5) & (pl.col("engagement") == 5)
    users = _with_history(study).with_columns(group=_either(both, *PREFERENCES))
    return _splits(study, users, {"preference": "group"})


def quadrants(study: Study) -> Result:
    """Tables H11 and H12."""
    names = [f"{wide} exposure, {keen} engagement" for wide in ("low", "high") for keen in ("low", "high")]
    index = 2 * (pl.col("exposure") == 5).cast(pl.Int8) + (pl.col("engagement") == 5).cast(pl.Int8)
    users = _with_history(study).with_columns(
        group=index.replace_strict(dict(enumerate(names)), return_dtype=pl.Enum(names))
    )
    profile = users.group_by("group").agg(
        users=pl.len(),
        exposure_entropy=pl.col("before:exposure_entropy").mean(),
        save_rate=pl.col("before:saves").sum() / pl.col("before:shown").sum(),
    )
    return _splits(study, users, {"segment": "group"}) | {"profile": profile.sort("group").to_dicts()}


def pentiles(study: Study) -> Result:
    """Table H13."""
    columns = {"earlier deeper-tone engagement": "engagement", "earlier exposure entropy": "exposure"}
    return _splits(study, _with_history(study), columns, ["saves"])


def _either(condition: pl.Expr, no: str, yes: str) -> pl.Expr:
    return pl.when(condition).then(pl.lit(yes)).otherwise(pl.lit(no)).cast(pl.Enum([no, yes]))


def _with_history(study: Study) -> pl.DataFrame:
    study.require_history()
    if not study.deeper:
        raise LeftOut(study.why_missing("deeper_saves"))
    users = study.users.filter(pl.col("before:shown") > 0)
    return users.with_columns(
        exposure=pentile(users["before:exposure_entropy"].round(12)),
        engagement=pentile(users["before:deeper_saves"] / users["before:shown"]),
    )


def _splits(
    study: Study, users: pl.DataFrame, columns: dict[str, str], outcomes: Sequence[str] = TABLE_1
) -> Result:
    """Each group's effect, and a test that the groups share one, Holm-corrected over these splits."""
    outcomes = study.available(outcomes)
    effects, tests = [], []
    for split, column in columns.items():
        groups = users.select("user", "variant", *outcomes, group=column).partition_by("group", as_dict=True)
        levels = users[column].unique().sort()
        for name in outcomes:
            rows = [
                row
                for level in levels
                for row in study.compare(groups[(level,)], name, split=split, group=str(level))
            ]
            effects += rows
            for variant in study.variants:
                fits = [row for row in rows if row["variant"] == variant and row["se"] is not None]
                if len(fits) > 1:
                    _add_interactions(fits)
                    p = _same_effect(fits)
                    tests.append({"variant": variant, "outcome": name, "split": split, "p": p})
    adjust_for_many(tests)
    return {"effects": effects, "tests": tests}


def _add_interactions(fits: list[Result]) -> None:
    """Groups share no users, so a difference from the first group is the paper's interaction term."""
    for fit in fits[1:]:
        fit["interaction"] = fit["coef"] - fits[0]["coef"]
        fit["interaction_se"] = float(np.hypot(fit["se"], fits[0]["se"]))


def _same_effect(fits: list[Result]) -> float:
    """Wald's test that every interaction term is zero."""
    coefs, weights = np.array([(fit["coef"], fit["se"] ** -2) for fit in fits]).T
    return float(chi2.sf(weights @ (coefs - np.average(coefs, weights=weights)) ** 2, len(fits) - 1))
