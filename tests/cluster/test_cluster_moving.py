"""`migrate`, and the commands that read the store, against the cluster."""

import json
import random
from contextlib import closing
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from evenrank.catalog import changes
from evenrank.catalog.changes import Change
from evenrank.catalog.keys import keys_of
from evenrank.engine.exposure import Exposure
from evenrank.engine.load_engine import opened
from evenrank.engine.model import Model
from evenrank.engine.model_store import publish_model
from evenrank.engine.queries import Query
from evenrank.engine.settings import Settings
from evenrank.engine.shared_counts import SharedCounts, squash_counts, stored_counts
from evenrank.errors import InputError, Unavailable
from evenrank.jobs.adopt import adopt_store
from evenrank.jobs.migrate import migrate
from evenrank.storage import journals
from evenrank.storage.contract import COUNTS, ITEMS
from evenrank.storage.open_store import open_store
from evenrank.storage.records import Event
from tests.running import run
from tests.storage.test_store_contract import event, listed, stored

NOW = 1.8e9


def count(store, *item_ids):
    counts = SharedCounts(Exposure(168))
    counts.count("", keys_of(item_ids), NOW)
    store.append(COUNTS, counts.outgoing(NOW))


def shown(store, *item_ids):
    return stored_counts(store, 168).exposure.shown("", keys_of(item_ids), NOW)[0].tolist()


@pytest.mark.parametrize("origin", ["sqlite", "redis"])
def test_everything_moves(cluster, data, origin, request):
    url = request.getfixturevalue("redis_server").url if origin == "redis" else ""
    with closing(open_store(data, Settings(redis_url=url))) as old:
        old.add_events([event("expired", "hide", ts=1.0), event("erased", user="gone")])
        for n in range(30):
            old.add_events([event(n, user=f"u{n % 3}", item=str(n), ts=500.0 - n)])
        old.add_lists([listed(f"u{n}") for n in range(40)])
        old.expire(50.0)
        old.erase("gone", 200.0)
        added = changes.put("new", np.eye(32, dtype=np.float32)[0], "darkest", {})
        journals.write_changes(old, [added, Change("00001", changes.WHOLE, None)])
        publish_model(old, replace(Model.untrained(), name="m1"))
        journals.set_stopped(old, "trial", True)
        count(old, "a", "a", "b")

        users = ["u", "u0", "u1", "u2", "gone"]

        def contents(store):
            journal = store.read(ITEMS), journals.read_control(store)
            return stored(store.events()), stored(store.lists()), repr(store.users(users)), journal

        before = contents(old)
        assert migrate(data, cluster.settings, url).records["events"] == 30
        with pytest.raises(Unavailable):
            old.add_events([event("left behind")])
        with opened(data, cluster.settings) as (engine, new):
            assert contents(new) == before
            repeats = [event(3, user="other"), event("erased", user="other"), event("late", user="gone")]
            assert new.add_events([*repeats, event("fresh")]) == [False, False, False, True]
            assert engine.model.name == "m1"
            assert shown(new, "a", "b") == [2, 1]
            assert (engine.catalog.size, engine.catalog.unknown(["new", "00001"])) == (2000, ["00001"])
            new.erase("u", 200.0)
            again = migrate(data, cluster.settings, url)
            assert (again.records, again.catalog, len(new.users(["u"])[0].hidden)) == ({}, None, 0)


def test_a_cluster_in_use_is_not_moved_into(cluster, data):
    with closing(open_store(None, cluster.settings)) as store:
        store.add_events([event(1)])
    with pytest.raises(InputError, match="already holds"):
        migrate(data, cluster.settings)


def test_a_move_with_unfit_settings_goes_on_once_they_are_mended(cluster, data):
    unfit = Settings(
        retrieval="redis", redis_url=cluster.settings.redis_url, defaults={"max_per": {"absent": 2}}
    )
    open_store(data, Settings()).close()
    with pytest.raises(InputError, match="a setting cannot take effect"):
        migrate(data, unfit)
    assert migrate(data, cluster.settings).catalog.items == 2000


def test_commands_work_on_a_moved_folder(cluster, data, tmp_path):
    draw = random.Random(0)
    with opened(data, Settings()) as (engine, store):
        slates = [engine.related(Query(item_id=f"{n:05}"), NOW + n) for n in range(400)]
        store.add_lists([slate.record(f"u{n % 40}", ()) for n, slate in enumerate(slates)])
        saves = [
            Event(f"u{n % 40}", NOW + n, f"{n}/{one}", "save", one, slate.cursor.request_id)
            for n, slate in enumerate(slates)
            for one, relevance in zip(slate.ids, slate.utility[slate.picks], strict=True)
            if draw.random() < (0.4 if relevance > 1 else 0.02)
        ]
        store.add_events(saves)
    assert "400 lists" in run("migrate", "--data", data, env=cluster.env).stdout
    with pytest.raises(InputError, match="are in Redis"):
        open_store(data, Settings())

    def on_cluster(*arguments):
        return run(*arguments, "--data", tmp_path / "absent", env=cluster.env).stdout

    on_cluster("logs", "--out", tmp_path / "log.parquet")
    log = pl.read_parquet(tmp_path / "log.parquet")
    assert (log.height, log["save"].sum()) == (8000, len(saves))
    on_cluster("export", "--out", tmp_path / "lists.parquet")
    exported = pl.read_parquet(tmp_path / "lists.parquet").sort("focal_id", "position")
    assert exported.height == 40_000
    served = np.concatenate([slate.ids for slate in slates])
    assert np.mean(exported["item_id"].to_numpy()[:8000] == served) > 0.99
    assert json.loads(on_cluster("train", "--json"))["model"]
    policies = json.loads(on_cluster("evaluate", "--json", "--sample", 30))["policies"]
    assert policies["inclusive"]["div_at_k"] > 0.8


def test_one_emptied_shard_is_noticed_until_the_loss_is_accepted(cluster, data):
    users = [f"u{n}" for n in range(30)]
    with closing(open_store(data, cluster.settings)) as store:
        store.add_events([event(user, "hide", user) for user in users])
        cluster.node(cluster.primaries()[1]).flushall()
        late = [event(f"late {user}", user=user) for user in users]
        for use in (store.verify, lambda: store.users(users), lambda: store.add_events(late)):
            with pytest.raises(Unavailable, match="emptied"):
                use()
        for folder in (data, None):
            with pytest.raises(InputError, match=r"lost its data.*adopt-store"):
                open_store(folder, cluster.settings)
        adopt_store(data, cluster.settings)
        assert 0 < sum(len(state.hidden) for state in store.users(users)) < 30
    open_store(data, cluster.settings).close()


def test_users_and_counts_are_spread_over_the_shards(cluster, tmp_path):
    with closing(open_store(tmp_path, cluster.settings)) as store:
        store.add_events([event(n, user=f"u{n}") for n in range(900)])
        for _ in range(45):
            count(store, "a")
        for pattern, least in (("*:events:*", 240), ("*:claims", 40), ("*}:counts:*", 1)):
            assert min(map(len, cluster.keys(pattern).values())) >= least
        squash_counts(store, 168)
        count(store, "a")
        assert shown(store, "a") == [46]
        assert sum(map(len, cluster.keys("*}:counts:*").values())) == 2
        store.expire(200.0)
        assert store.add_events([event(1, user="another")]) == [True]


def test_a_retry_finishes_a_batch_that_failed_after_its_claims(cluster, tmp_path):
    events = [event(n, user=f"u{n}") for n in range(60)]
    full = cluster.node(cluster.primaries()[0])
    with closing(open_store(tmp_path, cluster.settings)) as store:
        full.config_set("maxmemory", 1)
        try:
            with pytest.raises(Unavailable, match="maxmemory"):
                store.add_events(events)
        finally:
            full.config_set("maxmemory", 0)
        assert store.add_events(events) == [True] * 60
        assert stored(store.events()) == sorted(events, key=repr)
