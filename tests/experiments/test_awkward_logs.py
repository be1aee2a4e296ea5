"""Logs that lack columns, events, arms or users get plain statements."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenrank.errors import InputError
from evenrank.experiments.analysis import build_report
from evenrank.experiments.reading.summary import REQUIRED
from evenrank.experiments.report.page import render
from evenrank.experiments.report.plots import forest
from evenrank.experiments.sections import checks, effects
from evenrank.experiments.traits import grouped
from evenrank.experiments.verdict import percent

IS_TREATED = pl.col("variant") == "treatment"


def test_only_the_required_columns(study_of, log, report):
    bare = build_report(study_of(log.filter(period="during").select(REQUIRED)))
    assert [row["coef"] for row in bare["effects"]] == pytest.approx(
        [row["coef"] for row in report["effects"]]
    )
    assert "hide column" in bare["left_out"]["hides"]
    for name in ("balance", "adjusted", "segments", "persistence", "variance_reduction", "by_trait"):
        assert bare[name] is None
        assert bare["left_out"][name]
    assert report["left_out"] == {}


@pytest.mark.parametrize(
    ("silenced", "note"),
    [(pl.lit(True), "either arm"), (IS_TREATED, "the variant arm"), (~IS_TREATED, "the control arm")],
)
def test_no_events(study_of, small_log, silenced, note):
    report = build_report(study_of(small_log.with_columns(save=pl.col("save") * ~silenced)))
    saves = report["effects"][0]
    assert (saves["coef"], saves["note"]) == (None, f"no events in {note}")
    assert f"no events in {note}" in render(report)


def test_an_arm_with_no_users_fails_the_ratio_check_by_name(study_of, small_log):
    report = build_report(study_of(small_log, weights={"control": 1, "treatment": 1, "ghost": 0.001}))
    assert not report["srm"]["ok"]
    assert "no user is in ghost" in report["verdict"][0]
    assert len(report["effects"]) == 8


def test_unequal_arms_need_weights(study_of, log):
    skewed = log.filter(~IS_TREATED | pl.col("user_id").str.ends_with("7"))
    assert not checks.sample_ratio(study_of(skewed))["ok"]
    assert checks.sample_ratio(study_of(skewed, weights={"control": 10, "treatment": 1}))["ok"]


def test_users_in_two_arms_are_counted_and_left_out(study_of, log):
    stray = log.filter(IS_TREATED, period="during").head(1)
    study = study_of(pl.concat([log, stray.with_columns(variant=pl.lit("control"), request_id=pl.lit("x"))]))
    without = study_of(log.filter(pl.col("user_id") != stray["user_id"][0]))
    assert study.in_two_arms == 1
    assert effects.table_1(study)[0] == pytest.approx(effects.table_1(without)[0])


def test_rows_with_no_variant_count_only_after_launch(study_of, log, report):
    outsiders = log.with_columns(user_id="other-" + pl.col("user_id"), variant=pl.lit(None, pl.String))
    wider = build_report(study_of(pl.concat([log, outsiders])))
    assert wider["effects"] == report["effects"]
    assert wider["arms"] == report["arms"]
    assert wider["persistence"]["means"][2]["users"] == 2 * report["persistence"]["means"][2]["users"]


def test_repeated_rows_are_flagged(study_of, small_log):
    report = build_report(study_of(pl.concat([small_log, small_log.filter(period="during").head(1)])))
    assert report["integrity"]["lists_with_a_repeated_position"] == 1
    assert "repeat a position" in report["left_out"]["by_position"]


def test_other_tone_names_need_an_order_for_deeper_saves(study_of, log, report):
    names = {"lightest": "Fair", "second_lightest": "Medium", "second_darkest": "Tan", "darkest": "Deep"}
    renamed = log.with_columns(pl.col("skin_tone").replace(names))
    unordered = effects.table_1(study_of(renamed))
    assert unordered[1]["coef"] is None
    assert "--tones" in unordered[1]["note"]
    assert unordered[2]["coef"] == pytest.approx(report["effects"][2]["coef"])
    assert effects.table_1(study_of(renamed, tones=list(names.values()))) == report["effects"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"control": "a"}, "no arm is named 'a'"),
        ({"weights": {"control": 1}}, "leaves out treatment"),
        ({"weights": {"control": 1, "treatment": 0}}, "above zero"),
        ({"tones": ["light", "dark"]}, "not one of light, dark"),
        ({"traits": pl.DataFrame({"user_id": ["7"], "age": [1]})}, "write the ids the same way"),
    ],
)
def test_options_that_do_not_fit_the_log(study_of, small_log, options, words):
    with pytest.raises(InputError, match=words):
        study_of(small_log, **options)


def test_traits_become_a_few_groups():
    assert grouped(pl.Series(np.arange(100.0))).unique().sort().to_list()[::4] == ["0 to 19", "80 to 99"]
    assert grouped(pl.Series([1.0, 0.0, None])).to_list() == ["yes", "no", "(unknown)"]
    assert grouped(pl.Series(list("aabbccddeeffgghhiij") * 2))[-3:].to_list() == ["(other)"] * 3
    assert grouped(pl.Series([f"{n}@example.com" for n in range(50)])) is None


ROWS = st.tuples(
    st.integers(0, 7),
    st.sampled_from(["control", "b", None]),
    st.integers(0, 9),
    st.sampled_from([1, 2, 21]),
    st.sampled_from(["lightest", "darkest", None]),
    st.integers(0, 1),
    st.sampled_from(["before", "during", "during", "after"]),
)


@settings(max_examples=30)
@given(st.lists(ROWS, max_size=40), st.booleans())
def test_any_tiny_log_gives_strict_json(study_of, rows, one_arm_each):
    schema = dict.fromkeys(
        ["user_id", "variant", "request_id", "position", "skin_tone", "save", "period"], pl.String
    )
    schema |= dict.fromkeys(["user_id", "request_id", "position", "save"], pl.Int64)
    log = pl.DataFrame([(0, "control", 0, 1, None, 0, "during"), *rows], schema, orient="row").with_columns(
        ts=1_800_000_000 + 86_400 * pl.col("request_id"),
        focal_id="position",
        item_id="request_id",
        value="save",
    )
    if one_arm_each:
        log = log.with_columns(variant=pl.Series(["control", "b"]).gather(log["user_id"] % 2))
    traits = pl.DataFrame({"user_id": ["0", "1", "2", "3"], "age": [1.0, 1.0, 2.0, 2.0]})
    try:
        study = study_of(log, traits if one_arm_each else None)
    except InputError as error:
        assert "no position from 1 to 20" in str(error)
        return
    report = build_report(study)
    assert json.loads(json.dumps(report, allow_nan=False))["verdict"]
    assert all(row["note"] if row["coef"] is None else abs(row["coef"]) < 12 for row in report["effects"])


def test_a_log_with_no_tones_still_reports_engagement(study_of, small_log):
    report = build_report(study_of(small_log.with_columns(skin_tone=None)))
    assert [row["note"] for row in report["effects"]] == [None] + [
        "the log has fewer than two tone groups"
    ] * 3
    assert report["arms"]["control"]["div_at_k"] is None


def test_positions_that_never_reach_the_top_are_refused(study_of, small_log):
    with pytest.raises(InputError, match="no position from 1 to 20"):
        study_of(small_log.with_columns(pl.col("position") + 20))


def test_very_few_users_get_a_caution(study_of, small_log, report):
    assert "very few users" in build_report(study_of(small_log))["warnings"][-1]
    assert "very few users" not in " ".join(report["verdict"])


def test_the_card_says_which_change_in_saves_decides(report):
    unadjusted, adjusted = (percent(report[key][0]["change"]) for key in ("effects", "non_inferiority"))
    page = render(report)
    assert "<dt>Saves, unadjusted</dt>" in page
    assert f"The verdict uses <b>{adjusted}</b>" in page
    assert f"not on the unadjusted {unadjusted}." in page


def test_an_extreme_estimate_is_clipped_and_named():
    rows = [
        {"variant": "b", "outcome": name, "change": change, "low": 0.1, "high": high}
        for name, change, high in [("a", 0.5, 0.8), ("b", 0.6, 1.1), ("c", 7.61, 70)]
    ]
    (panel,) = forest({"variants": ["b"]}, {"": rows}, lambda row: row["outcome"]).axes
    assert 1.1 < panel.get_xlim()[1] < 3
    assert [text.get_text() for text in panel.texts] == ["+761%"]
    assert [line.get_ydata()[0] for line in panel.lines if line.get_marker() == ">"] == [2]
