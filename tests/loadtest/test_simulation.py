import json
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from evenrank.engine.load_engine import opened
from evenrank.engine.model_store import publish_model
from evenrank.engine.queries import Query
from evenrank.engine.settings import Experiment, Settings, Variant
from evenrank.errors import InputError
from evenrank.experiments.analysis import analyze
from evenrank.experiments.verdict import percent
from evenrank.jobs.impressions import write_log
from evenrank.jobs.private_copy import private_copy
from evenrank.loadtest.shoppers import sweep
from evenrank.loadtest.shoppers.choice import ACTIONS
from evenrank.loadtest.shoppers.local import LocalShop
from evenrank.loadtest.shoppers.memory_log import MemoryLog
from evenrank.loadtest.shoppers.remote import SIMULATED_TIME
from evenrank.loadtest.shoppers.results import log_frames, matched_saves, users_table
from evenrank.loadtest.shoppers.simulation import run_simulation, simulate
from evenrank.loadtest.shoppers.trial import START, THREE_ARMS, Plan, run_trial
from evenrank.storage.open_store import open_store
from evenrank.storage.records import Event
from evenrank.storage.simulation_mark import mark_simulated
from tests.running import Service, eventually, free_port, run

PLAN = Plan(users=1500, days=4, seed=3)
KEYS = {"read_key": "read-secret", "admin_key": "admin-secret"}
KEY_VARIABLES = {f"EVENRANK_{name.upper()}": key for name, key in KEYS.items()}


def log_of(trial):
    return pl.concat(log_frames(trial))


@contextmanager
def local_shop(data):
    with private_copy(data, Settings()) as copy, opened(*copy) as (engine, _):
        yield LocalShop(engine)


@pytest.fixture(scope="module")
def finished(built_synthetic, tmp_path_factory):
    """A trial, the log that `evenrank logs` makes of its records, and its last engine."""
    stored = tmp_path_factory.mktemp("trial") / "log.parquet"
    with local_shop(built_synthetic / "data") as shop:
        trial = run_trial(PLAN, shop)
    with closing(open_store(stored.parent, Settings())) as store:
        mark_simulated(store)
        for lists in shop.memory_log.lists():
            store.add_lists(lists)
        for events in shop.memory_log.events():
            store.add_events(events)
        write_log(store, stored, "simulation")
    return trial, pl.read_parquet(stored), shop.engine


def test_the_log_is_what_the_service_itself_logged(finished):
    trial, stored, _ = finished
    ours = log_of(trial)
    assert_frame_equal(ours.drop("request_id"), stored.select(ours.columns).drop("request_id"))
    assert ours["request_id"].rle_id().equals(stored["request_id"].rle_id())
    assert ours["request_id"].n_unique() == trial.requests
    policies = stored.select("period", "variant", "policy").unique()
    assert set(policies.filter(period="before")["policy"]) == {"utility"}
    assert set(policies.filter(period="after")["policy"]) == {"inclusive"}
    assert policies.filter(period="during", variant="discovery")["policy"].to_list() == ["discovery"]


def test_feedback_trains_a_model_and_moves_each_arms_counts(finished):
    trial, stored, engine = finished
    assert trial.models and engine.model.coefficients.any()
    for arm in ("control", "discovery"):
        shown = stored.filter(period="during", variant=arm)
        keys, counts = engine.exposure.of_arm(f"simulation/{arm}")
        assert len(keys) == shown["item_id"].n_unique()
        assert len(shown) / 2 < counts.sum() < len(shown)  # faded for under a week


def test_shoppers_scroll_click_through_and_come_back(finished):
    trial, log, _ = finished
    assert (
        log.filter(pl.col("position") <= 5)["save"].sum()
        > 2 * log.filter(pl.col("position") > 15)["save"].sum()
    )
    assert not log.filter(save=1).select("user_id", "item_id").is_duplicated().any()
    hidden = log.filter(hide=1).select("user_id", "item_id", at="ts")
    assert (
        len(hidden)
        and log.join(hidden, on=["user_id", "item_id"]).filter(pl.col("ts") > pl.col("at")).is_empty()
    )
    clicks = log.filter(click=1).select("user_id", pl.col("ts") + pl.duration(minutes=1), focal_id="item_id")
    later = log.filter(pl.col("ts").dt.minute() > 0, position=1)
    assert len(later.join(clicks, on=clicks.columns)) > 0.8 * len(later)  # the rest start another visit
    assert log.group_by("user_id").agg(pl.col("ts").dt.date().n_unique())["ts"].max() >= 4
    new = users_table(trial).filter("new_user")
    assert len(new) and log.filter(period="before").join(new, on="user_id").is_empty()


def test_a_seed_gives_one_log_in_process_and_over_http(finished, built_synthetic):
    data = built_synthetic / "data"
    with Service(data, "--simulation", env=KEY_VARIABLES) as service:
        with pytest.raises(InputError, match="EVENRANK_ADMIN_KEY"):
            run_simulation(data, Settings(read_key=KEYS["read_key"]), PLAN, service.url)
        remote = run_simulation(data, Settings(**KEYS), PLAN, service.url)
        with pytest.raises(InputError, match="has had traffic"):
            run_simulation(data, Settings(**KEYS), PLAN, service.url)
    assert remote.models == finished[0].models
    assert_frame_equal(log_of(remote), log_of(finished[0]))


def test_a_frozen_model_and_counts_give_the_same_lists_both_ways(finished, data):
    with closing(open_store(data, Settings())) as store:
        publish_model(store, finished[2].model)
    stage, now = PLAN.stage("during"), {SIMULATED_TIME: str(START)}
    asked = [{"item_id": f"{at % 7:05d}", "user_id": f"u{at}"} for at in range(60)]
    with Service(data, "--simulation") as service, local_shop(data) as shop:
        shop.arrange(stage, START)
        service.http.put("/simulation/stage", json=stage.model_dump(exclude_unset=True))
        for body in asked:  # counts to freeze
            service.http.post("/related-items", json=body, headers=now)
            shop.lists([body["user_id"]], [body["item_id"]], START)
        assert shop.engine.model.name == service.http.get("/readyz").json()["model"]
        for body in asked:
            slate = shop.engine.related(Query(**body), START)
            items = service.related(**body, preview=True)["items"]
            assert [(one["id"], one["score"]) for one in items] == list(
                zip(slate.ids, slate.utility[slate.picks], strict=True)
            )
        for time in ("soon", "nan", "-1", "1e300"):
            assert service.http.get("/simulation", headers={SIMULATED_TIME: time}).status_code == 422


def locust(url, until=None):
    """It runs until that is true, or until it quits: a set time can pass before a busy machine has started it."""
    file = Path(__file__).parents[2] / "loadtest" / "locustfile.py"
    flags = "--headless", "--json", "--users", "3", "--think", "0.01", "--tone-matters", "foundation"
    command = [sys.executable, "-m", "locust", "-f", file, "--host", url, "--only-summary", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(lambda: process.poll() is not None or (until and until()), 120)
        finally:
            process.terminate()
        stdout, stderr = process.communicate()
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def test_a_real_service_takes_nothing_simulated(data, tmp_path):
    with Service(data) as service:
        with pytest.raises(InputError, match="holds real data"):
            run_simulation(data, Settings(), PLAN, service.url)
        event = {"event_id": "e", "type": "save", "user_id": "u", "item_id": "00001"}
        assert (
            service.http.post("/events", json={"events": [event]}, headers={SIMULATED_TIME: "1"}).status_code
            == 409
        )
        assert service.http.put("/simulation/stage", json={"policy": "utility"}).status_code in (404, 405)
        refused = locust(service.url)
    assert refused.returncode == 1 and "holds real data" in refused.stderr
    with closing(open_store(data, Settings())) as store:
        assert not list(store.lists()) and not list(store.events())


def test_locust_shops_and_an_export_of_its_traffic_is_marked(data, tmp_path):
    with Service(data, "--simulation", env={"TMPDIR": str(tmp_path)}) as service:
        (copy,) = tmp_path.glob("evenrank-simulation-*")
        with closing(open_store(copy, Settings())) as store:
            done = locust(service.url, until=lambda: sum(map(len, store.lists())) > 50)
            write_log(store, tmp_path / "log.csv")
    assert done.returncode == 0, done.stderr
    assert pl.read_csv(tmp_path / "log.csv")["simulated"].unique().to_list() == [1]
    counts = {row["name"]: row["num_requests"] for row in json.loads(done.stdout)}
    assert counts["/related-items"] >= counts["/events"] > 0


def test_the_command_writes_its_files_and_leaves_the_data_alone(finished, data, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in (data, *data.rglob("*"))}
    done = run(
        "simulate", "--data", data, "--out", tmp_path / "out", "--users", 1500, "--days", 4, "--seed", 3
    )
    assert before == {path: path.stat().st_mtime_ns for path in (data, *data.rglob("*"))}
    files = {path.name: path for path in (tmp_path / "out").iterdir()}
    assert set(files) == {"log.parquet", "users.parquet", "report.html", "report.json"}
    assert_frame_equal(pl.read_parquet(files["log.parquet"]), log_of(finished[0]))
    report = json.loads(files["report.json"].read_text())
    arms = report["arms"]
    assert report["simulated"] and report["srm"]["ok"] and "matched shoppers" in done.stdout
    assert arms["inclusive"]["div_at_k"] >= 3 * arms["control"]["div_at_k"]
    assert f"{arms['inclusive']['div_at_first_screen']:.1%} of lists held every tone on their" in done.stdout
    assert arms["discovery"]["gini"] < arms["control"]["gini"]


def test_a_simulated_log_is_known_under_any_name_and_ids(finished, tmp_path):
    log = log_of(finished[0]).filter(period="during").head(20_000)
    log.with_columns(pl.col("user_id", "request_id").hash()).write_csv(tmp_path / "real.csv")
    report = analyze(tmp_path / "real.csv", tmp_path)
    assert report["simulated"] and "simulated" in report["verdict"][0]
    assert "Simulated experiment report" in (tmp_path / "report.html").read_text()


def test_the_sweep_gives_the_figures_of_the_log(finished, data):
    arms, log = sweep.measure(data, PLAN), log_of(finished[0]).filter(period="during")
    assert {name: arm["saves"] for name, arm in arms.items()} == dict(
        log.group_by("variant").agg(pl.col("save").sum()).iter_rows()
    )
    change = matched_saves(finished[0], "control")[0].change
    assert f"| inclusive | {percent(change)} (" in sweep.arms_table([arms, arms])
    assert "| +0.0% |" in sweep.spillover_table([arms], [arms])


def test_matching_removes_most_noise_between_equal_arms(data):
    same = Experiment(name="aa", variants=[Variant(name=name, policy="utility") for name in ("control", "b")])
    matched, apart = (
        matched_saves(run_simulation(data, Settings(), Plan(1500, 3, 0, same, flag)), "control")[0]
        for flag in (True, False)
    )
    assert matched.low <= 0 <= matched.high
    assert matched.high - matched.low < (apart.high - apart.low) / 2


def test_seeds_differ(data):
    first, second = (log_of(run_simulation(data, Settings(), Plan(100, 1, seed))) for seed in (0, 1))
    assert set(first["focal_id"]) != set(second["focal_id"])


@pytest.mark.parametrize("tones", [None, ["lightest", "darkest", "lightest"]])
def test_a_tiny_catalog_with_few_tones_or_none(tmp_path, tones):
    table = {"id": ["a/b", "NA", "é"], "embedding": np.eye(3) + 1} | ({"skin_tone": tones} if tones else {})
    pl.DataFrame(table).write_parquet(tmp_path / "catalog.parquet")
    run("build", tmp_path / "catalog.parquet", "--data", tmp_path / "data")
    simulate(tmp_path / "data", tmp_path / "out", Settings(), Plan(200, 2))
    log = pl.read_parquet(tmp_path / "out" / "log.parquet")
    assert set(log["item_id"]) == set(table["id"]) and log["position"].max() == 2


def test_mistakes_are_named_and_nothing_is_written(data, tmp_path):
    for numbers, flag in (((0, 1), "--users"), ((1, 10**6), "--days"), ((1, 1, -1), "--seed")):
        with pytest.raises(InputError, match=flag):
            Plan(*numbers)
    out, nobody = tmp_path / "out", THREE_ARMS.model_copy(update={"traffic": 0.0})
    for folder, target, plan, url, cause in (
        (tmp_path / "nowhere", out, PLAN, None, "holds no catalog"),
        (data, data / "out", PLAN, None, "inside the data folder"),
        (data, out, Plan(20, 1, 0, nobody), None, "no shopper entered"),
        (data, out, PLAN, f"http://127.0.0.1:{free_port()}", "nothing answers"),
    ):
        with pytest.raises(InputError, match=cause):
            simulate(folder, target, Settings(), plan, url)
        assert not list(target.glob("*"))


def test_the_ledger_keeps_users_as_a_store_does_and_forgets_all_but_saves(tmp_path):
    rng, memory_log, users = np.random.default_rng(0), MemoryLog(), ["a", "b", "c", "never seen"]
    draws = [(users[rng.integers(3)], ACTIONS[rng.integers(3)], str(rng.integers(50))) for _ in range(400)]
    events = [Event(user, at // 40, str(at), kind, item) for at, (user, kind, item) in enumerate(draws)]
    with closing(open_store(tmp_path, Settings())) as store:
        for now in range(10):
            store.add_events(some := [event for event in events if event.ts == now])
            memory_log.add_events(some, now)
            for ours, stored in zip(memory_log.users(users), store.users(users), strict=True):
                assert (list(ours.saves), sorted(ours.hidden)) == (list(stored.saves), sorted(stored.hidden))
    memory_log.forget(6)
    kept = {event.event_id for some in memory_log.events() for event in some}
    assert kept == {event.event_id for event in events if event.ts >= 6 or event.type == "save"}
