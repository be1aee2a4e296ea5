"""Effects over time: novelty (appendix I), persistence (section 6.1) and spillover (section 7)."""

from dataclasses import asdict
from datetime import timedelta

import numpy as np
import polars as pl

from evenrank.experiments.outcomes import NO_TONES, OUTCOMES, PER_LIST, TABLE_1, by_user
from evenrank.experiments.regression import Z_95, Sample, estimate
from evenrank.experiments.study import LeftOut, Result, Study

DAY = pl.col("day")
DRIFT_PER = {"deeper_shown": "shown", "tones_listed": "queries"}  # what may drift, and what it is counted per
SPILLOVER_LEVEL = 0.01
SPILLOVER_SHARE = 0.1  # of the gap between the arms; less would hardly change a conclusion


def by_week(study: Study) -> list[Result]:
    return _by_step(study, "week", (DAY - DAY.min()).dt.total_days() // 7 + 1)


def by_days_since_trigger(study: Study) -> list[Result]:
    """A user is triggered by their first list in the experiment."""
    user, day = study.during["user"].to_numpy(), study.during["day"].to_physical().to_numpy()
    trigger = np.full(len(study.log.user_keys), day.max())
    np.minimum.at(trigger, user, day)
    return _by_step(study, "days", pl.lit(day - trigger[user]))


def _by_step(study: Study, unit: str, step: pl.Expr) -> list[Result]:
    outcomes = study.available(PER_LIST)
    lists = study.during.select("user", "variant", *outcomes, step=step, queries=1)
    steps = lists.partition_by("step", as_dict=True)
    if len(steps) < 2:
        raise LeftOut(
            "the experiment lasted a week or less" if unit == "week" else "no user came back on a later day"
        )
    return [
        row
        for key in sorted(steps)
        for name in outcomes
        for row in study.compare(steps[key], name, size="queries", **{unit: key[0]})
    ]


def persistence(study: Study) -> Result:
    """Everyone after launch against the control arm.

    A user's totals grow with the time observed, so both periods are cut to their last days, as many in each.
    """
    if study.after.is_empty():
        raise LeftOut("the log has no rows from after launch (period = after)")
    days = min(_days(study.during), _days(study.after))
    recent = DAY.max() - timedelta(days=days) < DAY
    launched = by_user(study.after.filter(recent), study.tones)
    tested = by_user(study.during.filter(recent), study.tones).join(
        study.users.select("user", "variant"), on="user", maintain_order="left"
    )
    arms = {arm: tested.filter(pl.col("variant") == arm) for arm in study.weights}
    groups = [("during", arm, users) for arm, users in arms.items()] + [("after", None, launched)]
    means, effects = [], []
    for name in study.available([*TABLE_1, "queries"]):
        for period, arm, users in groups:
            if len(values := users[name].to_numpy()) > 1:
                mean = float(values.mean())
                half_width = float(Z_95 * values.std(ddof=1) / np.sqrt(len(values)))
                place = {"outcome": name, "period": period, "variant": arm, "users": len(values)}
                means.append(place | {"mean": mean, "low": mean - half_width, "high": mean + half_width})
        effects.append(_later_against_earlier(arms[study.control], launched, name, pl.lit(1)))
    # Totals also follow how often users come back, which these rates do not.
    rates = [
        _later_against_earlier(arms[study.control], launched, name, pl.col("queries"))
        for name in study.available([*PER_LIST, "complete"])
    ]
    return {"days": days, "means": means, "effects": effects, "per_list": rates}


def spillover(study: Study) -> Result:
    """Whether the control arm's own lists drift towards a variant's.

    The arms share models that learn from everyone's feedback. A leak would move control's lists from where
    they were before the experiment, and further as it runs. But training and the catalog move them with no
    experiment at all, so a drift counts only if it is larger than the one within the period before.
    """
    measures = {name: per for name, per in DRIFT_PER.items() if study.has(name)}
    if not measures:
        raise LeftOut(NO_TONES)
    in_control = pl.col("variant") == study.control
    columns = ("user", "variant", "day", "shown", *measures)
    during = study.during.select(*columns, queries=1).filter(in_control)
    before = study.before.select(*columns, queries=1).filter(in_control)
    contrasts = {}
    if len(before):
        contrasts["during against before"] = before, during
    if halves := _halves(during):
        contrasts["second half against first"] = halves
    if not contrasts:
        raise LeftOut("it needs rows from before the experiment, or more than one day of it")
    tests, earlier_drifts = [], []
    for name, per in measures.items():
        gaps = [
            row["coef"]
            for row in study.compare(study.users, name, size=per)
            if row["p"] is not None and row["p"] < SPILLOVER_LEVEL
        ]
        gap = max(gaps, key=abs, default=None)
        usual = 0.0  # what control drifts by with no experiment, where that is more than chance
        if halves := _halves(before):
            placebo = _later_against_earlier(*halves, name, pl.col(per))
            earlier_drifts.append(placebo | {"contrast": "within the period before"})
            if placebo["p"] is not None and placebo["p"] < SPILLOVER_LEVEL:
                usual = abs(placebo["coef"])
        for label, (earlier, later) in contrasts.items():
            drift = _later_against_earlier(earlier, later, name, pl.col(per))
            share = drift["coef"] / gap if gap and drift["coef"] is not None else None
            drifted = share is not None and share > SPILLOVER_SHARE and drift["p"] < SPILLOVER_LEVEL
            suspect = drifted and abs(drift["coef"]) > usual
            findings = {"contrast": label, "share_of_gap": share, "drifted": drifted, "suspect": suspect}
            tests.append(drift | findings)
    return {"ok": not any(test["suspect"] for test in tests), "tests": tests, "before": earlier_drifts}


def _halves(lists: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame] | None:
    """The earlier and the later days, if there is more than one."""
    if lists.is_empty() or (days := _days(lists)) < 2:
        return None
    late = DAY.min() + timedelta(days=days // 2) <= DAY
    return lists.filter(~late), lists.filter(late)


def _days(lists: pl.DataFrame) -> int:
    return int(lists.select((DAY.max() - DAY.min()).dt.total_days()).item()) + 1


def _later_against_earlier(earlier: pl.DataFrame, later: pl.DataFrame, outcome: str, size: pl.Expr) -> Result:
    rows = pl.concat(
        part.select("user", total=outcome, size=size, group=pl.lit(index, pl.Int8))
        for index, part in enumerate((earlier, later))
    )
    sample = Sample(*(rows[name].to_numpy() for name in ("user", "group", "total", "size")))
    return {"outcome": outcome, **asdict(estimate(sample, OUTCOMES[outcome].model))}
