"""The urn and the market, against Fleder and Hosanagar's figures and a plain reimplementation."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics.pairwise import cosine_similarity
from typer.testing import CliRunner

from evenrank.commands.concentration import app
from evenrank.errors import InputError
from evenrank.experiments.concentration import urn
from evenrank.experiments.concentration.comparison import compare, sensitivity
from evenrank.experiments.concentration.market import Market, simulate
from evenrank.experiments.concentration.recommenders import RECOMMENDERS, recommend, record, start_history


def run(*arguments):
    return json.loads(CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False).stdout)


def test_urn_gives_the_papers_figures():
    result = run("urn")
    assert result["fixed_points"] == pytest.approx([0.35, 0.48, 0.85], abs=0.005)
    assert result["stable"] == [True, False, True]
    assert [end["probability"] for end in result["outcomes"]] == pytest.approx([0.26, 0.74], abs=0.01)
    assert (result["expected_gini"], result["gini_without"]) == pytest.approx((0.30, 0.20), abs=0.005)


def test_exact_chances_match_sampled_paths():
    model = urn.Urn(0.6, 0.7, 20)
    low = min(urn.outcomes(model, 500).items())
    assert np.mean(model.paths(4000, 500, seed=0)[:, -1] < 0.48) == pytest.approx(low[1], abs=0.025)


@pytest.mark.parametrize(
    "model", [urn.Urn(), urn.Urn(0.95, 0.6, 500), urn.Urn(0.5, 0.9, 5), urn.Urn(1, 1, 1e6)]
)
def test_stopping_once_the_sides_are_settled_changes_nothing(model):
    chances = np.ones(1)
    for sold in range(3000):
        moving = chances * model.chance_of_white(np.arange(1, sold + 2) / (sold + 2))
        chances = np.append(chances - moving, 0) + np.append(0, moving)
    _, watershed, _ = model.fixed_points()
    side = np.sign(np.round(watershed - np.arange(1, 3002) / 3002, 9))
    assert min(urn.outcomes(model, 3000).items())[1] == pytest.approx(chances @ (1 + side) / 2, abs=1e-7)


@settings(max_examples=60)
@given(st.floats(0, 1), st.floats(0, 1), st.floats(0, 1000))
def test_every_urn_settles_and_mirrors_its_opposite(p, r, s):
    model = urn.Urn(p, r, s)
    ends, opposite = urn.outcomes(model, 50), urn.outcomes(urn.Urn(1 - p, r, s), 50)
    assert sum(ends.values()) == pytest.approx(1)
    assert all(model.chance_of_white(share) == pytest.approx(share, abs=1e-6) for share in ends)
    assert urn.expected_gini(ends) == pytest.approx(urn.expected_gini(opposite), abs=1e-4)


def test_sweep_concentrates_except_under_strong_preferences_and_advice(monkeypatch):
    monkeypatch.setattr(urn, "SWEEP_POINTS", 11)
    sweep = urn.sweep(urn.Urn())
    change = np.array(sweep["gini_change"])
    assert change[0] == pytest.approx(0, abs=1e-9)
    assert (change[1:, 2:9] > -1e-9).all()
    assert change[8, 10] < 0


def test_market_gives_table_1_and_discovery_beats_it():
    found = run("market")["recommenders"]
    assert [found[name]["gini"] for name in ("none", "r1", "r2")] == pytest.approx(
        [0.533, 0.782, 0.567], abs=0.01
    )
    assert found["r2"]["share_diversified"] == pytest.approx(0.17, abs=0.04)
    assert all(found[name]["p"] < 1e-6 for name in RECOMMENDERS[1:])
    assert found["tfidf"]["difference"] > 0
    assert found["discovery"]["gini"] <= found["none"]["gini"] - 0.05
    assert found["discovery"]["utility"] > max(found["r1"]["utility"], found["r2"]["utility"])


@pytest.mark.parametrize("name", RECOMMENDERS[1:])
def test_recommenders_match_their_definitions(name):
    rng, code = np.random.default_rng(0), RECOMMENDERS.index(name)
    history = start_history(rng.poisson(9, (15, 12)) * (rng.random((15, 12)) < 0.5) * 1.0, code)
    for shopper, product in rng.integers(12, size=(60, 2)):
        record(history, shopper, product, code)
        sales, totals = history.sales, history.sales.sum(axis=0)
        weights = np.log(15 / (sales > 0).sum(axis=0)) if name == "tfidf" else 1
        cosine = cosine_similarity(sales * weights)[shopper]
        itself, *nearest = np.argsort(-cosine)[:6]
        scores = sales[nearest].sum(axis=0) / (totals if name == "r2" else 1)
        if name == "discovery":
            scores = (sales[itself] + cosine[nearest] ** 3 @ sales[nearest]) / (1 + totals) ** 1.25
        assert recommend(history, shopper, code, 5, 1.25) == scores.argmax()


def test_unadvised_shoppers_follow_the_logit():
    result = simulate(Market(shoppers=6, products=5, periods=10_000, k=2.0), 0, 0)
    odds = np.exp(result.utility)
    assert result.before.sales / 10_000 == pytest.approx(odds / odds.sum(axis=1, keepdims=True), abs=0.02)


def test_extensions_move_the_market_as_they_should():
    def market(**options):
        return compare(Market(**options), 10, 0)["recommenders"]

    plain = market()["none"]
    loyal, restless = (market(loyalty=pull)["none"]["products_per_shopper"] for pull in (5.0, -5.0))
    assert loyal < plain["products_per_shopper"] < restless
    assert market(externality=1.0)["none"]["gini"] > plain["gini"] + 0.05
    unaware = market(awareness=0.0)
    assert unaware["none"]["utility"] < plain["utility"]
    assert unaware["none"]["products_per_shopper"] == 1 < unaware["r1"]["products_per_shopper"]


def test_advice_matters_more_with_salience():
    points = sensitivity(Market(), 5, 0)["delta"]
    raised = [point["recommenders"]["r1"]["gini"] - point["recommenders"]["none"]["gini"] for point in points]
    assert raised[0] == 0 < raised[1] < raised[3]


def test_the_seed_decides_the_result():
    assert (
        run("market", "--runs", "2")
        == run("market", "--runs", "2")
        != run("market", "--runs", "2", "--seed", "1")
    )


def test_impossible_settings_are_refused():
    with pytest.raises(InputError, match="--neighbours"):
        compare(Market(shoppers=5), 1, 0)
    with pytest.raises(InputError, match="numbers"):
        urn.Urn(p=float("nan"))


@pytest.mark.parametrize(("arguments", "plots"), [(["urn", "--r", "0.1"], 2), (["market", "--runs", "1"], 3)])
def test_plots(tmp_path, arguments, plots):
    run(*arguments, "--out", str(tmp_path))
    assert [ElementTree.parse(path).getroot().tag[-3:] for path in tmp_path.iterdir()] == ["svg"] * plots


@pytest.mark.parametrize("loyalty", ["0", "2"])
def test_welfare_is_shown_only_where_it_differs_from_utility(loyalty):
    shown = CliRunner().invoke(app, ["market", "--runs", "3", "--periods", "5", "--loyalty", loyalty]).stdout
    assert "Paired p  Lowered in" in shown
    assert ("Welfare" in shown) == (loyalty != "0")
