"""The report's estimates equal statsmodels fits on rows that were never aggregated."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.stats import entropy

from evenrank.catalog.tones import FOUR_RANGES

FAMILIES = {"poisson": sm.families.Poisson(), "ols": sm.families.Gaussian(), "logit": sm.families.Binomial()}


@pytest.fixture(scope="module")
def everything(log, traits):
    rows = log.join(traits, on="user_id").to_pandas().astype({"save": int, "hide": int})
    rows["treated"] = (rows.variant == "treatment").astype(int)
    rows["saves"] = rows.save
    rows["deeper_saves"] = rows.save * rows.skin_tone.isin(FOUR_RANGES[2:])
    rows["day"] = rows.ts.dt.floor("D")
    return rows[rows.position <= 20]


@pytest.fixture(scope="module")
def impressions(everything):
    return everything[everything.period == "during"]


def per_user(rows):
    users = rows.groupby("user_id", as_index=False).agg(
        treated=("treated", "first"),
        country=("country", "first"),
        new_user=("new_user", "first"),
        saves=("saves", "sum"),
        deeper_saves=("deeper_saves", "sum"),
        hides=("hide", "sum"),
        clicks=("click", "sum"),
        purchases=("purchase", "sum"),
        revenue=("value", "sum"),
        queries=("request_id", "nunique"),
        days_active=("day", "nunique"),
        shown=("save", "size"),
    )
    users = users.set_index("user_id", drop=False).rename_axis(None)
    saved = rows[rows.save == 1]
    by_tone = pd.crosstab(saved.user_id, saved.skin_tone)
    users["entropy"] = by_tone.apply(entropy, axis=1, base=2)
    users["saved_all_tones"] = (by_tone > 0).all(axis=1).astype(float)
    users["successful_queries"] = saved.groupby("user_id").request_id.nunique()
    users["exposure_entropy"] = pd.crosstab(rows.user_id, rows.skin_tone).apply(entropy, axis=1, base=2)
    return users.fillna(0)


@pytest.fixture(scope="module")
def history(everything):
    return per_user(everything[everything.period == "before"])


@pytest.fixture(scope="module")
def users(impressions, history):
    users = per_user(impressions)
    lists = history.queries.reindex(users.index)
    pentile = (lists.rank(method="min") - 1) * 5 // lists.count()
    return users.assign(activity=pentile.fillna(-1))


@pytest.fixture(scope="module")
def queries(impressions, users):
    keys = ["user_id", "request_id", "treated", "ts", "day", "country", "new_user"]
    lists = impressions.groupby(keys, as_index=False)[["saves", "deeper_saves"]].sum()
    return lists.assign(activity=lists.user_id.map(users.activity))


def direct(row, data, terms=""):
    """Clustered by user. With one row for each user, that is HC1."""
    model = smf.glm(f"{row['outcome']} ~ treated {terms}", data, family=FAMILIES[row["model"]])
    return model.fit(cov_type="cluster", cov_kwds={"groups": pd.factorize(data.user_id)[0]}, tol=1e-12)


def assert_equal_fit(row, data, terms=""):
    fit = direct(row, data, terms)
    assert row["n"] == fit.nobs
    expected = fit.params["treated"], fit.bse["treated"], fit.pvalues["treated"]
    assert (row["coef"], row["se"], row["p"]) == pytest.approx(expected, rel=1e-5, abs=1e-9)


def test_table_1_has_the_four_models(report):
    assert [(row["outcome"], row["model"]) for row in report["effects"]] == [
        ("saves", "poisson"),
        ("deeper_saves", "poisson"),
        ("entropy", "ols"),
        ("saved_all_tones", "logit"),
    ]


@pytest.mark.parametrize(("section", "count"), [("effects", 4), ("other_outcomes", 7), ("least_squares", 4)])
def test_user_level(report, users, section, count):
    assert len(report[section]) == count
    for row in report[section]:
        assert_equal_fit(row, users)


def test_errors_are_hc1(report, users):
    assert report["effects"][2]["se"] == pytest.approx(
        smf.ols("entropy ~ treated", users).fit().HC1_se["treated"]
    )


def test_interval_of_a_relative_change_is_the_delta_method(report, users):
    row, fit = report["effects"][2], smf.ols("entropy ~ treated", users).fit(cov_type="HC1")
    base, gain = fit.params
    gradient = np.array([-gain / base**2, 1 / base])
    assert row["change"] == pytest.approx(gain / base)
    ratio, error = 1 + gain / base, np.sqrt(gradient @ fit.cov_params() @ gradient)
    assert np.log1p(row["high"]) == pytest.approx(np.log(ratio) + 1.959964 * error / ratio)


def test_covariate_adjusted(report, users):
    assert report["adjusted"]["controls"] == ["earlier activity", "country", "new_user"]
    for row in report["adjusted"]["effects"]:
        assert_equal_fit(row, users, "+ C(activity) + C(country) + new_user")


def test_variance_reduction(report, users, history):
    for row in report["variance_reduction"]:
        earlier = history[row["outcome"]].reindex(users.index)
        assert_equal_fit(row, users.assign(earlier=earlier.fillna(0), new=earlier.isna()), "+ earlier + new")
    assert report["variance_reduction"][0]["variance_removed"] > 0.3


def test_by_query(report, queries):
    traits = "+ C(activity) + C(country) + new_user"
    terms = {"none": "", "users": traits, "users and date": traits + "+ C(day)"}
    assert len(report["by_query"]) == 6
    for row in report["by_query"]:
        assert_equal_fit(row, queries, terms[row["adjusted_for"]])


def test_first_query(report, queries):
    for row in report["first_query"]:
        assert_equal_fit(row, queries.sort_values("ts").drop_duplicates("user_id"))


def test_by_position(report, impressions):
    for row in report["by_position"]["pooled"]:
        assert_equal_fit(row, impressions, "+ position" * (row["adjusted_for"] == "position"))
    assert len(report["by_position"]["each"]) == 40
    for row in report["by_position"]["each"][::3]:
        assert_equal_fit(row, impressions[impressions.position == row["position"]])


def test_over_time(report, queries):
    week = (queries.day - queries.day.min()).dt.days // 7 + 1
    assert {row["week"] for row in report["by_week"]} == {1, 2, 3, 4}
    for row in report["by_week"]:
        assert_equal_fit(row, queries[week == row["week"]])
    days = (queries.day - queries.groupby("user_id").day.transform("min")).dt.days
    for row in report["by_days_since_trigger"][:8]:
        assert_equal_fit(row, queries[days == row["days"]])


def test_groups_give_the_papers_interaction_terms(report, users):
    rows = [
        row for row in report["by_trait"]["effects"] if (row["split"], row["outcome"]) == ("country", "saves")
    ]
    joint = direct(rows[0], users, "* C(country, Treatment('US'))")
    assert [row["group"] for row in rows] == ["US", "GB", "CA", "AU"]
    for row in rows[1:]:
        assert_equal_fit(row, users[users.country == row["group"]])
        term = f"treated:C(country, Treatment('US'))[T.{row['group']}]"
        assert row["interaction"] == pytest.approx(joint.params[term])
        assert row["interaction_se"] == pytest.approx(joint.bse[term], rel=0.05)


def test_preference_segment_is_the_top_pentile_of_both_measures(report, users, history):
    def top(values):
        return values.rank(method="min") > 0.8 * len(values) + 1 - 1e-9

    keen = top(history.exposure_entropy.round(12)) & top(history.deeper_saves / history.shown)
    lighter, deeper = report["preference"]["effects"][:2]
    assert_equal_fit(lighter, users.loc[history.index[~keen]])
    assert_equal_fit(deeper, users.loc[history.index[keen]])


def test_persistence_sets_everyone_after_launch_against_control(report, everything, users):
    launched = per_user(everything[everything.period == "after"]).assign(treated=1)
    for row in report["persistence"]["effects"]:
        assert_equal_fit(row, pd.concat([users[users.treated == 0], launched], ignore_index=True))


def test_exposure_measures(report, log, impressions):
    rows = log.to_pandas()
    tone_of = rows.groupby("item_id").skin_tone.first()
    for arm, summary in report["arms"].items():
        top = impressions[impressions.variant == arm]
        assert summary["div_at_k"] == pytest.approx(
            (top.groupby("request_id").skin_tone.nunique() == 4).mean()
        )
        assert summary["tone_shares"] == pytest.approx(top.skin_tone.value_counts(normalize=True).to_dict())
        beside_darkest = top[top.focal_id.map(tone_of) == "darkest"].skin_tone.value_counts(normalize=True)
        found = report["exposure"]["arms"][arm]["by_focal_tone"]["darkest"]["shares"]
        assert found == pytest.approx(list(beside_darkest[list(FOUR_RANGES)]))
        items = rows[(rows.variant == arm) & (rows.period == "during")].groupby("item_id").save
        for key, counts in (("gini", items.size()), ("gini_saves", items.sum())):
            counts = counts.reindex(tone_of.index, fill_value=0).to_numpy(float)
            assert summary[key] == pytest.approx(np.abs(counts[:, None] - counts).mean() / counts.mean() / 2)
