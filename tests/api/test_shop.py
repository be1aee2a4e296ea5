"""An open shop gives what HTTP gives, follows changes, and leaves the calling program alone."""

import asyncio
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import polars as pl
import pytest

import evenrank
from evenrank.engine.model import Model
from evenrank.engine.model_store import publish_model
from evenrank.engine.settings import Settings
from evenrank.ranking.engagement import ACTIONS, RELEVANCE
from evenrank.storage.open_store import store_of
from tests.running import call, eventually, run


@pytest.fixture(scope="module")
def shop(service):
    with evenrank.open(service.data) as opened:
        yield opened


@pytest.mark.parametrize(
    "fields",
    [
        {"item_id": "00042"},
        {"item_id": "00043", "k": 5, "policy": "utility", "explain": True},
        {"item_id": "00044", "max_per": {"brand": 1}, "filters": {"price": {"lt": 80}}, "exclude": ["00001"]},
        {"embedding": [1.0] * 32, "skin_tones": ["darkest"], "explain": True},
    ],
)
def test_pages_are_those_of_http(shop, service, fields):
    cursor = None
    for _ in range(2):
        ours, theirs = asdict(shop.related(**fields, cursor=cursor)), service.related(**fields, cursor=cursor)
        assert ours["items"] and ours["items"] == [{"explain": None} | item for item in theirs["items"]]
        assert (ours["policy"], ours["missing_tones"]) == (theirs["policy"], theirs.get("missing_tones"))
        cursor = ours["next_cursor"]


def test_arrays_and_tuples_stand_for_lists(shop):
    first = shop.related(embedding=[1.0] * 32, k=3)
    other = shop.related(embedding=np.ones(32, np.float32), k=np.int64(2), exclude=(first.ids[0],))
    assert first.ids[0] not in other.ids and len(other.ids) == 2


@pytest.mark.parametrize(
    "fields",
    [
        {"item_id": "nothing"},
        {"item_id": "00042", "k": 0},
        {"item_id": "00042", "k": "5"},
        {"item_id": "00042", "kk": 5},
        {"item_id": "00042", "filters": {"nothing": 1}},
        {"item_id": "00042", "filters": {"price": {"under": 1}}},
        {"item_id": "00042", "cursor": "nothing"},
        {"embedding": [1.0]},
        {},
    ],
)
def test_errors_are_those_of_http(shop, service, fields):
    detail = service.http.post("/related-items", json=fields).json()["detail"]
    with pytest.raises(evenrank.InputError) as raised:
        shop.related(**fields)
    message = detail if isinstance(detail, str) else detail[0]["msg"]
    assert message.removeprefix("Value error, ") in str(raised.value)


def test_many_queries_give_what_each_gives_alone(shop):
    queries = [{"item_id": f"{n:05}", "k": 1 + n % 9} for n in range(150)]
    assert [one.items for one in shop.related_many(queries)] == [shop.related(**one).items for one in queries]
    queries[100:102] = {"item_id": "nothing"}, {"k": 0}
    outcomes = shop.related_many(queries, return_errors=True)
    assert [at for at, one in enumerate(outcomes) if isinstance(one, evenrank.InputError)] == [100, 101]
    with pytest.raises(evenrank.UnknownItem, match=r"queries\[100\]"):
        shop.related_many(queries[:101])


def test_threads_and_a_running_event_loop_share_a_shop(shop):
    ids = [f"{n:05}" for n in range(100)]
    expected = [shop.related(item_id).ids for item_id in ids]

    async def in_a_loop():
        return [shop.related(item_id).ids for item_id in ids]

    with ThreadPoolExecutor(8) as pool:
        assert [answer.ids for answer in pool.map(shop.related, ids)] == expected
    assert asyncio.run(in_a_loop()) == expected


def test_a_deletion_or_hide_through_http_holds_at_once(shop, service):
    deleted, hidden = shop.related("01500").ids[:2]
    service.http.delete(f"/items/{deleted}").raise_for_status()
    event = {"event_id": "hide", "type": "hide", "user_id": "ann", "item_id": hidden}
    service.http.post("/events", json={"events": [event]}).raise_for_status()
    assert not {deleted, hidden} & {*shop.related("01500", user_id="ann").ids}
    assert hidden in shop.related("01500").ids


def test_it_follows_a_new_build(built_synthetic, tmp_path, store_env, monkeypatch):
    for name, value in store_env.items():
        monkeypatch.setenv(name, value)
    table = pl.read_parquet(built_synthetic / "catalog.parquet").head(100)
    evenrank.build(table, tmp_path)
    with evenrank.open(tmp_path) as shop:
        gone = shop.related("00042").ids[0]
        evenrank.build(table.filter(pl.col("id") != gone), tmp_path)
        if store_env:
            eventually(lambda: gone not in shop.related("00042").ids)
        assert gone not in shop.related("00042").ids


def test_discovery_spreads_and_a_later_shop_goes_on_from_its_counts(data):
    query = {"item_id": "00042", "k": 10, "policy": "discovery"}
    with evenrank.open(data) as shop:
        unspread = shop.related(**query, preview=True).ids
        first, *rest = shop.related_many([query] * 20)
    assert first.ids == unspread and len({item_id for answer in rest for item_id in answer.ids}) > 20
    with evenrank.open(data) as shop:
        assert shop.related(**query).ids != unspread


def test_lists_are_logged_with_their_arms_and_feedback(data, tmp_path):
    (config := tmp_path / "settings.toml").write_text(
        '[[experiments]]\nname = "trial"\nvariants = [{name = "control", policy = "utility"}, {name = "b"}]'
    )
    with evenrank.open(data, config=config) as shop:
        answers = shop.related_many({"item_id": "00042", "user_id": n, "k": 3} for n in range(20))
        event = {"event_id": 1, "type": "save", "user_id": 0, "item_id": answers[0].ids[1]}
        counts = shop.add_events([event | {"request_id": answers[0].request_id}] * 2)
        shop.sync()
        shop.erase_user(19)
    assert counts == {"accepted": 1, "duplicates": 1}
    assert {(one.variant, one.policy) for one in answers} == {("control", "utility"), ("b", "inclusive")}
    run("logs", "--data", data, "--out", tmp_path / "log.parquet", "--config", config)
    log = pl.read_parquet(tmp_path / "log.parquet")
    assert set(log["request_id"]) == {answer.request_id for answer in answers[:19]}
    assert log.filter(pl.col("save") > 0)["item_id"].to_list() == [event["item_id"]]


def test_a_closed_or_forgotten_shop_leaves_no_thread(data):
    before = set(threading.enumerate())
    with evenrank.open(data) as shop:
        shop.related("00042", user_id="ann")
    with pytest.raises(evenrank.InputError, match="closed"):
        shop.related("00042")
    evenrank.open(data).related("00042")
    gc.collect()
    with pytest.raises(evenrank.InputError, match="holds no catalog"):
        evenrank.open(data / "nothing")
    with pytest.raises(evenrank.InputError, match=r"nothing\.toml"):
        evenrank.open(data, config=data / "nothing.toml")
    eventually(lambda: set(threading.enumerate()) <= before)


PROGRAM = """
import gc, logging, sys
import evenrank
assert not {"numpy", "pydantic", "typer"} & sys.modules.keys()

import faiss, structlog, threadpoolctl
def state():
    threads = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    return threads | {
        "faiss": faiss.omp_get_max_threads(), "gc": (gc.get_threshold(), gc.get_freeze_count()),
        "logging": (logging.root.level, logging.root.handlers[:]), "structlog": structlog.is_configured(),
    }
threadpoolctl.threadpool_limits(2)
before = state()
evenrank.evaluate(sys.argv[1], sample=10)
shop = evenrank.open(sys.argv[1])
shop.related("00042")
assert before.items() <= state().items()
shop.related("00042", user_id="ann")
"""


def test_a_program_keeps_its_own_setup_and_need_not_close_its_shop(data, tmp_path):
    assert call(sys.executable, "-c", PROGRAM, data) == ""
    assert "Wrote 20 rows" in run("logs", "--data", data, "--out", tmp_path / "log.csv").stdout


def test_it_follows_a_new_model(data):
    model = Model.untrained()
    model.name, model.coefficients[ACTIONS.index("save"), RELEVANCE] = "new", 1.0
    with evenrank.open(data) as shop, store_of(data, Settings()) as store:
        assert "save" not in shop.related("00042", explain=True).items[0].explain.terms
        publish_model(store, model)
        assert "save" in shop.related("00042", explain=True).items[0].explain.terms
