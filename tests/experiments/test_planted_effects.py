"""The analysis finds what was planted, and nothing where nothing was."""

import json

import numpy as np
import polars as pl
import pytest

from evenrank.experiments.analysis import build_report
from evenrank.experiments.sections import checks, decision, effects, segments, timeline
from evenrank.loadtest.planted import CONTROL_MIX, TREATED_MIX, planted_log, planted_users

TREATED = (pl.col("variant") == "treatment") & (pl.col("period") == "during")


def planted(users, **options):
    return pl.concat(planted_log(users, **options))


def thinned(log, where, kept):
    """The log with only a share of the saves that match."""
    lucky = pl.Series(np.random.default_rng(0).random(len(log)) < kept)
    return log.with_columns(save=pl.col("save") * (~where | lucky))


@pytest.fixture(scope="module")
def no_effect():
    return planted(6000, treated_mix=CONTROL_MIX, save_rate=0.1)


def test_recovers_planted_effects(study_of):
    study = study_of(planted(10_000, save_lift=1.2))
    saves, deeper, entropy, every_tone = effects.table_1(study)
    assert saves["low"] < 0.2 < saves["high"] < 0.4
    assert 0.9 < deeper["low"] < 1.2 * sum(TREATED_MIX[2:4]) / sum(CONTROL_MIX[2:4]) - 1 < deeper["high"]
    assert min(entropy["low"], every_tone["low"]) > 0
    reduced = decision.variance_reduction(study)[0]
    assert saves["low"] < reduced["low"] < 0.2 < reduced["high"]


def test_200_aa_experiments_reject_about_one_in_twenty(study_of):
    rejected = []
    for seed in range(200):
        study = study_of(planted(300, seed=seed, treated_mix=CONTROL_MIX, save_rate=0.08))
        rows = effects.table_1(study) + study.compare(study.users, "saves", size="queries")
        rejected.append([row["p"] < 0.05 for row in rows])
    rates = np.mean(rejected, axis=0)
    assert ((rates >= 0.02) & (rates <= 0.09)).all(), rates


@pytest.mark.parametrize(
    ("kept", "margin", "state"), [(0.7, 0.05, "worse"), (1, 0.2, "holds"), (1, 0.001, "undecided")]
)
def test_non_inferiority(study_of, no_effect, kept, margin, state):
    study = study_of(thinned(no_effect, TREATED, kept))
    assert decision.non_inferiority(study, margin, decision.variance_reduction(study))[0]["state"] == state


def test_smallest_detectable_effect_is_the_textbook_one(study_of, no_effect):
    study = study_of(no_effect)
    saves = study.users["saves"]
    expected = (1.96 + 0.8416) * saves.std() * np.sqrt(4 / len(saves)) / saves.mean()
    assert decision.power(study, 0.01, [])[0]["smallest_effect"] == pytest.approx(expected, rel=0.05)


def test_finds_the_group_that_loses(study_of, no_effect):
    traits = planted_users(6000)
    british = pl.col("user_id").is_in(traits.filter(country="GB")["user_id"].implode())
    found = segments.by_trait(study_of(thinned(no_effect, TREATED & british, 0.4), traits))
    differing = {test["split"] for test in found["tests"] if test["p_adjusted"] < 0.01}
    assert differing == {"country"}
    row = next(row for row in found["effects"] if row["group"] == "GB")
    assert row["low"] < -0.6 < row["high"]


def test_finds_an_effect_that_fades(study_of, no_effect):
    rows = timeline.by_week(study_of(thinned(no_effect, TREATED & (pl.col("ts").dt.day() > 14), 0.5)))
    assert [row["change"] for row in rows[:4:2]] == pytest.approx([0, 0], abs=0.1)
    assert [row["change"] for row in rows[4::2]] == pytest.approx([-0.5, -0.5], abs=0.1)


def test_finds_spillover_and_only_where_it_is(study_of, log):
    assert timeline.spillover(study_of(log))["ok"]
    leak = (pl.col("period") == "during") & (pl.col("ts").dt.day() > 14) & (pl.col("position") == 1)
    leaking = log.with_columns(skin_tone=pl.when(leak).then(pl.lit("darkest")).otherwise("skin_tone"))
    assert not timeline.spillover(study_of(leaking))["ok"]


def test_a_drift_that_began_before_the_experiment_is_no_spillover(study_of, log):
    """As when a shop publishes its first model. A larger drift after that still counts."""

    def darkened(where):
        return log.with_columns(skin_tone=pl.when(where).then(pl.lit("darkest")).otherwise("skin_tone"))

    trained = (pl.col("ts").dt.date() >= pl.date(2027, 2, 15)) & (pl.col("position") == 4)
    found = timeline.spillover(study_of(darkened(trained)))
    assert found["ok"] and any(test["drifted"] for test in found["tests"])
    leak = (pl.col("period") == "during") & pl.col("position").is_in([6, 7])
    assert not timeline.spillover(study_of(darkened(trained | leak)))["ok"]


def test_finds_arms_that_differed_before(study_of, no_effect):
    assert checks.balance(study_of(no_effect, planted_users(6000)))["ok"]
    earlier = (pl.col("variant") == "treatment") & (pl.col("period") == "before")
    assert "Saves per impression" in checks.balance(study_of(thinned(no_effect, earlier, 0.6)))["uneven"]


@pytest.mark.parametrize(
    ("lift", "state", "words"), [(1.6, "good", "and saves rose"), (0.6, "bad", "saves fell")]
)
def test_verdict_follows_the_evidence(study_of, lift, state, words):
    report = build_report(study_of(planted(2000, save_lift=lift).drop("purchase", "value")))
    assert report["conclusions"]["treatment"]["state"] == state
    assert words in report["verdict"][0]
    assert report["mechanism"][0]["saves_fell"] == (lift < 1)


def test_persistence_compares_windows_of_one_length(study_of, log):
    one_week = log.filter((pl.col("period") != "after") | (pl.col("ts").dt.date() < pl.date(2027, 4, 5)))
    found = timeline.persistence(study_of(one_week))
    last_week = log.filter(
        pl.col("ts").dt.day() > 21, pl.col("position") <= 20, period="during", variant="control"
    )
    assert found["days"] == 7
    assert found["means"][0]["mean"] == pytest.approx(
        last_week["save"].sum() / last_week["user_id"].n_unique()
    )


def test_row_order_and_batch_size_change_nothing(study_of, log, traits, report):
    shuffled = build_report(study_of(log.sample(fraction=1, shuffle=True, seed=0), traits, batch_rows=7000))

    def rounded(result):
        return json.loads(json.dumps(result), parse_float=lambda text: round(float(text), 6))

    assert rounded(shuffled) == rounded(report)
