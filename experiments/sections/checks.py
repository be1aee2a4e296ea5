"""Whether the experiment can be trusted: sample ratio, users in two arms, and balance (appendix C)."""

import numpy as np
import polars as pl
from scipy.stats import chi2_contingency, chisquare

from evenrank.experiments.regression import adjust_for_many
from evenrank.experiments.study import LeftOut, Result, Study

SRM_LEVEL = 0.001
BALANCE_LEVEL = 0.01
# Label, outcome, and what it is counted per.
EARLIER_MEASURES = (
    ("Lists viewed", "queries", None),
    ("Deeper-tone share of impressions", "deeper_shown", "shown"),
    ("Saves per impression", "saves", "shown"),
    ("Deeper-tone saves per impression", "deeper_saves", "shown"),
    ("Tone entropy of saves", "entropy", None),
    ("Saved every tone", "saved_all_tones", None),
)


def sample_ratio(study: Study) -> Result:
    users = {arm: study.users_in(arm) for arm in study.weights}
    total = sum(users.values())
    expected = {arm: share * total for arm, share in study.weights.items()}
    p = None
    if total and study.variants:
        p = float(chisquare(list(users.values()), list(expected.values())).pvalue)
    empty = [arm for arm, count in users.items() if not count]
    if empty:
        problem = f"no user is in {' or '.join(empty)}"
    elif p is None:
        problem = f"the log has only the arm {study.control}"
    elif p < SRM_LEVEL:
        sizes = (f"{arm} has {users[arm]:,} users, not about {expected[arm]:,.0f}" for arm in users)
        problem = "; ".join(sizes)
    else:
        problem = None
    return {
        "p": p,
        "ok": problem is None,
        "problem": problem,
        "users": users,
        "expected": expected,
        "empty_arms": empty,
    }


def lists_with_a_repeated_position(study: Study) -> int:
    return int((study.during["at:shown"].bitwise_count_ones() != study.during["shown"]).sum())


def integrity(study: Study) -> Result:
    unassigned = study.log.lists.select((pl.col("variant").is_null() & (pl.col("period") != "after")).sum())
    return {
        "users_in_two_arms": study.in_two_arms,
        "lists_with_a_repeated_position": lists_with_a_repeated_position(study),
        "lists_with_no_variant": unassigned.item(),
    }


def balance(study: Study) -> Result:
    """Arms compared on what came before the experiment, with Holm's correction over all the tests."""
    if study.before.is_empty() and not study.traits:
        raise LeftOut("it needs rows from before the experiment (period = before) or a users file")
    measures = []
    history = study.users.drop_nulls(pl.selectors.starts_with("before:"))
    for label, outcome, per in EARLIER_MEASURES:
        if study.has(f"before:{outcome}"):
            rows = history.with_columns(pl.col(f"before:{outcome}").alias(outcome))
            measures += study.compare(rows, outcome, "ols", size=per and f"before:{per}", measure=label)
    traits = [
        {"trait": name.removeprefix("trait:"), "p": _independence(study, name)} for name in study.traits
    ]
    tests = [test for test in measures + traits if test["p"] is not None]
    if not tests:
        raise LeftOut("too few users have a history or traits")
    adjust_for_many(tests)
    uneven = [test.get("measure") or test["trait"] for test in tests if test["p_adjusted"] < BALANCE_LEVEL]
    return {"ok": not uneven, "uneven": list(dict.fromkeys(uneven)), "measures": measures, "traits": traits}


def _independence(study: Study, trait: str) -> float | None:
    counts = study.users.group_by("variant", trait).len().sort("variant", trait)
    table = np.nan_to_num(counts.pivot("variant", index=trait, values="len").drop(trait).to_numpy())
    return float(chi2_contingency(table).pvalue) if min(table.shape) > 1 else None
