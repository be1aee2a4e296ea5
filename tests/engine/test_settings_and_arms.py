import numpy as np
import pytest
from scipy.stats import chisquare

from evenrank.engine.arms import arm_of
from evenrank.engine.load_engine import opened
from evenrank.engine.queries import Query
from evenrank.engine.settings import Experiment, Settings, load_settings
from evenrank.errors import InputError

ARMS = [{"name": "control", "policy": "utility"}, {"name": "treatment", "policy": "inclusive", "k": 7}]


@pytest.fixture
def engine_with(built_synthetic):
    def make(**settings):
        with opened(built_synthetic / "data", Settings(**settings)) as (engine, _):
            return engine

    return make


def category(engine, item_id):
    return engine.catalog.item(item_id).attributes["category"]


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    (tmp_path / "s.toml").write_text(
        "port = 1\nworkers = 2\nmax_body_mb = 3\n[ranking]\nfloor = 0.4\ntheta = 5"
    )
    for name, value in {"PORT": "10", "WORKERS": "20", "RANKING__THETA": "6", "READ_KEY": "0123"}.items():
        monkeypatch.setenv(f"EVENRANK_{name}", value)
    found = load_settings(tmp_path / "s.toml", port=100, workers=None)
    assert (found.port, found.workers, found.max_body_mb, found.read_key) == (100, 20, 3, "0123")
    assert (found.ranking.floor, found.ranking.theta) == (0.4, 6)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("prot = 1", "prot"),
        ("[ranking]\nflor = 1", "ranking.flor"),
        ("[defaults]\nk = 0", "defaults.k"),
        ("port =", "TOML"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, named):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(InputError, match=named):
        load_settings(tmp_path / "s.toml")


@pytest.mark.parametrize("name", ["EVENRANK_READKEY", "EVENRANK_RANKING__FLOR"])
def test_a_misspelt_variable_is_named(monkeypatch, name):
    monkeypatch.setenv(name, "1")
    with pytest.raises(InputError, match=r"READKEY|flor"):
        load_settings()


@pytest.mark.parametrize(
    "settings",
    [
        {"utility": {"boosts": {"rating": 1}}},
        {"utility": {"boosts": {"brand": 1}}},
        {"ranking": {"trigger": {"rating": 1}}},
        {"defaults": {"max_per": {"rating": 1}}},
        {"experiments": [{"name": "e", "trigger": {"rating": 1}, "variants": ARMS}]},
    ],
    ids=str,
)
def test_a_setting_that_cannot_take_effect_is_named(engine_with, settings):
    with pytest.raises(InputError, match=r"cannot take effect.*'(rating|brand)'"):
        engine_with(**settings)


def test_a_boost_adds_its_weight_times_the_value(engine_with):
    engine = engine_with(utility={"boosts": {"price": -0.002}})
    slate = engine.related(Query(item_id="00001", policy="utility"), 0)
    prices = np.array([engine.catalog.item(one).attributes["price"] for one in slate.ids])
    scores = slate.utility[slate.picks]
    assert scores == pytest.approx(slate.candidates.relevance[slate.picks] - 0.002 * prices)
    assert (np.diff(scores) <= 0).all()


def test_a_request_keeps_the_default_filters_that_it_does_not_name(engine_with):
    engine = engine_with(defaults={"filters": {"in_stock": False, "price": {"lt": 1}}, "k": 5})
    ids = engine.related(Query(item_id="00001", filters={"price": {"gt": 30}}), 0).ids
    found = [engine.catalog.item(one).attributes for one in ids]
    assert len(found) == 5 and all(not one["in_stock"] and one["price"] > 30 for one in found)


def test_a_trigger_limits_diversification(engine_with):
    plain, limited = engine_with(), engine_with(ranking={"trigger": {"category": ["dress"]}})
    seen = set()
    for item_id in (f"{n:05}" for n in range(60)):
        seen.add(policy := "inclusive" if category(plain, item_id) == "dress" else "utility")
        slate = limited.related(Query(item_id=item_id), 0)
        assert (slate.policy, slate.ids) == (
            policy,
            plain.related(Query(item_id=item_id, policy=policy), 0).ids,
        )
    assert len(seen) == 2


def test_arms_follow_their_weights_and_ramping_moves_nobody():
    variants = [{"name": name, "weight": weight} for name, weight in (("a", 6), ("b", 3), ("c", 1))]
    few, many = (
        [arm_of(Experiment(name="e", traffic=share, variants=variants), str(user)) for user in range(8000)]
        for share in (0.1, 0.5)
    )
    assert all(before == after for before, after in zip(few, many, strict=True) if before is not None)
    assert chisquare([many.count(arm) for arm in (None, 0, 1, 2)], [4000, 2400, 1200, 400]).pvalue > 0.01


def test_only_triggered_requests_of_known_users_are_in_an_arm(engine_with):
    engine = engine_with(experiments=[{"name": "e", "trigger": {"category": "dress"}, "variants": ARMS}])
    ids = [f"{n:05}" for n in range(60)]
    dress, other = (
        next(one for one in ids if (category(engine, one) == "dress") == wanted) for wanted in (True, False)
    )
    slates = [engine.related(Query(item_id=dress, user_id=str(user)), 0) for user in range(20)]
    assert {(slate.arm.variant, slate.policy, len(slate.ids)) for slate in slates} == {
        ("control", "utility", 20),
        ("treatment", "inclusive", 7),
    }
    for options in (
        {"item_id": other, "user_id": "1"},
        {"item_id": dress},
        {"item_id": dress, "user_id": "1", "diversity": 0.5},
    ):
        assert engine.related(Query(**options), 0).arm.variant is None


@pytest.mark.parametrize(
    ("first", "second", "allowed"),
    [
        ({}, {"category": "top"}, False),
        ({"category": ["dress", "top"]}, {"category": "top"}, False),
        ({"brand": "x"}, {"category": "top"}, False),
        ({"category": "dress"}, {"Category": "top"}, True),
        ({"category": {"not": "top"}}, {"category": "top"}, True),
        ({"price": {"lt": 10}}, {"price": {"gte": 10}}, True),
        ({"price": {"lte": 10}}, {"price": {"gte": 10}}, False),
    ],
)
def test_triggers_that_could_overlap_are_refused(first, second, allowed):
    experiments = [
        {"name": name, "trigger": trigger, "variants": ARMS}
        for name, trigger in (("a", first), ("b", second))
    ]
    if allowed:
        assert len(load_settings(experiments=experiments).experiments) == 2
    else:
        with pytest.raises(InputError, match="overlap"):
            load_settings(experiments=experiments)
