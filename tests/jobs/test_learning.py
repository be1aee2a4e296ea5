"""Training on logs with planted effects, and exposure control."""

import shutil
from contextlib import closing

import numpy as np
import pytest
from scipy.special import expit, logit

from evenrank.catalog.keys import keys_of
from evenrank.engine.exposure import Exposure
from evenrank.engine.load_engine import opened
from evenrank.engine.model import Model
from evenrank.engine.model_store import roll_back_model
from evenrank.engine.pipeline import Engine
from evenrank.engine.queries import Query
from evenrank.engine.settings import Settings
from evenrank.engine.shared_counts import SharedCounts, squash_counts, stored_counts
from evenrank.errors import InputError
from evenrank.jobs.evaluate import measure
from evenrank.jobs.outages import in_outage, require_events
from evenrank.jobs.train import train
from evenrank.ranking.engagement import FEATURES
from evenrank.ranking.metrics import gini
from evenrank.storage import journals
from evenrank.storage.contract import COUNTS, read_all
from evenrank.storage.open_store import open_store
from evenrank.storage.records import Event, UserState
from tests.running import Service, eventually, run

START = 1.8e9


def plant(engine, store, log_odds, lists=4000, start=START, focal_items=2000, sent=True):
    """Logs lists, and saves with the given log odds of (user, slate)."""
    random, records, events = np.random.default_rng(int(start) % 1000), [], []
    for at in range(lists):
        user, focal = int(random.integers(200)), f"{random.integers(focal_items):05}"
        slate = engine.related(Query(item_id=focal), start + at)
        records.append(slate.record(str(user), ()))
        for place in np.flatnonzero(random.random(20) < expit(log_odds(user, slate))):
            events.append(
                Event(
                    str(user),
                    start + at + 0.5,
                    f"{start + at}-{place}",
                    "save",
                    slate.ids[place],
                    slate.cursor.request_id,
                )
            )
    store.add_events(events if sent else [])
    store.add_lists(records)


def is_good(ids):
    return np.array([int(one) % 5 == 0 for one in ids])


def planted(_user, slate):
    return (
        -4
        + 2 * slate.candidates.relevance[slate.picks]
        + 1.2 * is_good(slate.ids)
        - 0.7 * np.log(np.arange(1, 21))
    )


def test_training_recovers_planted_effects_and_serves_them(data):
    with opened(data, Settings()) as (engine, store):
        plant(engine, store, planted, 8000)
        result = train(engine, store)
    found = result.actions["save"]
    assert set(result.actions) == {"save"}
    assert found["coefficients"]["relevance"] == pytest.approx(2, abs=0.5)
    assert found["coefficients"]["item_save_rate"] > 0.7 and abs(found["coefficients"]["freshness"]) < 0.3
    assert [found["position_odds"][at] for at in (2, 5, 10, 20)] == pytest.approx(
        [at**-0.7 for at in (2, 5, 10, 20)], rel=0.3
    )
    assert all(
        part["predicted"] == pytest.approx(part["observed"], rel=0.25)
        for part in found["calibration"].values()
    )

    def share_good():
        return np.mean([is_good(service.ids(f"{n:05}", k=5, policy="utility")) for n in range(100)])

    with Service(data) as service:
        assert share_good() > 0.35
        assert "Not published" in run("train", "--data", data).stdout
        assert "No model" in run("rollback", "model", "--data", data).stdout
        eventually(lambda: service.http.get("/readyz").json()["model"] is None)
        assert share_good() < 0.27


def test_relevance_never_counts_against_a_save(data):
    with opened(data, Settings()) as (engine, store):
        plant(engine, store, lambda _, slate: 1.2 * is_good(slate.ids) - 3 * slate.utility[slate.picks], 1500)
        found = train(engine, store).actions["save"]["coefficients"]
    assert found["relevance"] == 0 and found["item_save_rate"] > 0.3


def test_position_alone_teaches_nothing(data):
    with opened(data, Settings()) as (engine, store):
        with pytest.raises(InputError, match="0 lists"):
            train(engine, store)
        plant(engine, store, lambda *_: -1 - np.log(np.arange(1, 21)))
        result = train(engine, store)
        assert result.model is None and journals.read_control(store).model == ""


def test_a_model_replaces_the_current_one_only_if_it_does_better(data):
    with opened(data, Settings()) as (engine, store):
        plant(engine, store, planted, 1500)
        first = train(engine, store).model
        judge = Engine(engine.catalog, Settings(), first)
        plant(engine, store, planted, 4000, START + 10_001)
        judge.model = second = train(judge, store).model
        assert journals.read_control(store).model == second.name
        plant(engine, store, planted, 60, START + 20_002)
        assert train(judge, store).model is None
        assert roll_back_model(store) == first.name


def test_training_refuses_during_an_outage_of_events_and_leaves_a_past_one_out(data):
    with opened(data, Settings()) as (engine, store):
        plant(engine, store, planted, 1500)
        plant(engine, store, planted, 1000, START + 10_001, sent=False)
    refused = run("train", "--data", data, check=False)
    assert "save events seem to be missing" in refused.stderr and "observed" not in refused.stdout
    with opened(data, Settings()) as (engine, store):
        assert engine.model is None
        plant(engine, store, planted, 1500, START + 20_002)
        found = train(engine, store).actions["save"]
    assert 1000 <= found["lists_in_outage"] < 1020
    predicted, observed = (
        sum(part["rows"] * part[name] for part in found["calibration"].values())
        for name in ("predicted", "observed")
    )
    assert predicted == pytest.approx(observed, rel=0.1)


@pytest.mark.parametrize("rate", [0.001, 0.02, 0.5])
def test_chance_is_not_taken_for_an_outage(rate):
    for seed in range(30):
        acted = np.random.default_rng(seed).random(20_000) < rate
        assert not in_outage(acted).any()
        require_events("save", acted, 16_000, np.zeros(20_000))


def test_feedback_that_favours_one_tone_leaves_every_tone_on_the_first_screen(foundations, tmp_path):
    data, focal_ids = shutil.copytree(foundations, tmp_path / "data"), [f"{n:05}" for n in range(0, 6816, 4)]
    with opened(data, Settings()) as (engine, store):
        before = measure(engine, "inclusive", focal_ids)
        plant(engine, store, lambda _, slate: -4.5 + 3.5 * (slate.groups == 0), 5000, focal_items=6816)
        engine.model = train(engine, store).model
        after, discovery = (measure(engine, name, focal_ids) for name in ("inclusive", "discovery"))
        for focal in focal_ids[:400]:  # and the favoured tone's unrelated items stay out
            slate = engine.related(Query(item_id=focal, policy="utility"), START)
            assert slate.above_floor[slate.picks].sum() == min(20, slate.above_floor.sum())
    assert before["div_at_first_screen"] >= 0.9 and before["relevance_kept"] >= 0.97
    assert after["tone_shares"]["lightest"] > before["tone_shares"]["lightest"]
    for found in (after, discovery):
        assert found["div_at_first_screen"] == pytest.approx(before["div_at_first_screen"], abs=0.005)


def test_a_model_that_knows_only_relevance_leaves_utility_on_its_scale(data):
    model = Model.untrained()
    model.base_rates[:], model.coefficients[:, FEATURES.index("relevance")] = 0.01, 4.0
    model.intercepts[:] = logit(0.01) - 4.0
    with opened(data, Settings()) as (engine, _):
        engine.model = model
        slate = engine.related(Query(item_id="00001", policy="utility"), START)
    slope = np.polyfit(slate.candidates.relevance[slate.picks], slate.utility[slate.picks], 1)[0]
    assert slope == pytest.approx(1, abs=0.15)


def test_taste_is_learned_but_a_tone_preference_is_not(data):
    with opened(data, Settings()) as (engine, store):
        table = engine.catalog.table
        tastes = np.random.default_rng(0).normal(size=(200, 32))

        def log_odds(user, slate):
            liking = table.vectors.array[slate.candidates.rows[slate.picks]] @ tastes[user]
            return -3.5 + 1.5 * liking + 2 * (slate.groups == (3 if user % 2 else 0))

        plant(engine, store, log_odds, 6000)
        result = train(engine, store)
    assert result.actions["save"]["coefficients"]["taste"] > 1
    engine.model = result.model
    engine.model.coefficients[:, FEATURES.index("already_saved")] = 0  # about items, not tones

    def lift_for_savers_of_darkest():
        darkest = []
        for tone in (0, 3):
            saves = table.index.keys.values[table.groups.values == tone]
            user = UserState(saves, saves[:0])
            slates = [
                engine.related(Query(item_id=f"{n:05}", policy="utility"), START, user) for n in range(300)
            ]
            darkest.append(np.mean([slate.groups == 3 for slate in slates]))
        return darkest[1] - darkest[0]

    assert abs(lift_for_savers_of_darkest()) < 0.002
    engine.catalog.tone_directions = engine.catalog.tone_directions[:0]
    assert lift_for_savers_of_darkest() > 0.005


def test_discovery_spreads_impressions_on_foundations(foundations):
    random = np.random.default_rng(0)
    weights = 1 / np.arange(1, 6817) ** 0.8
    focal_ids = [
        f"{n:05}" for n in random.choice(random.permutation(6816), 20_000, p=weights / weights.sum())
    ]
    with opened(foundations, Settings()) as (engine, _):
        utility, inclusive, discovery = (
            measure(engine, name, focal_ids) for name in ("utility", "inclusive", "discovery")
        )
    assert discovery["gini"] <= utility["gini"] * 2 / 3, (discovery, utility)
    assert discovery["div_at_first_screen"] == inclusive["div_at_k"] and discovery["relevance_kept"] >= 0.95


def test_counts_fade_and_arms_do_not_steer_each_other():
    exposure, keys = Exposure(half_life_hours=1), keys_of("aab")
    exposure.add("one", keys, START)
    assert exposure.shown("one", keys_of("abc"), START + 7200)[0].tolist() == [0.5, 0.25, 0]
    assert exposure.shown("other", keys, START + 7200)[1] == 0


def test_workers_agree_on_counts_across_a_squash(tmp_path):
    random, expected = np.random.default_rng(0), np.zeros(51)
    workers = [SharedCounts(Exposure(168)) for _ in range(3)]
    with closing(open_store(tmp_path, Settings())) as store:
        for step in range(60):
            worker, keys = workers[random.integers(3)], random.integers(1, 51, 20)
            np.add.at(expected, keys, 1)
            worker.count("", keys, START)
            store.append(COUNTS, worker.outgoing(START))
            worker.take_in(read_all(store, COUNTS, worker.position))
            if step % 25 == 24:
                squash_counts(store, 168)
        for worker in [*workers, stored_counts(store, 168)]:
            worker.take_in(read_all(store, COUNTS, worker.position))
            assert worker.exposure.shown("", np.arange(51), START)[0].tolist() == expected.tolist()
        assert len(store.read(COUNTS)) == 11
    assert gini(workers[0].exposure.impressions()[1], 51) == pytest.approx(gini(expected))
