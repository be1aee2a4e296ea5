"""Building in Redis: resuming, switching, rolling back, and live changes across builds."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import polars as pl
import pytest

from evenrank.catalog import changes
from evenrank.catalog.changes import Change
from evenrank.catalog.reading import CatalogFile
from evenrank.engine.load_engine import opened
from evenrank.engine.queries import Query
from evenrank.engine.settings import Settings
from evenrank.errors import InputError, Unavailable
from evenrank.jobs.build import build, roll_back
from evenrank.retrieval.vector_sets import loading, registry
from evenrank.storage import journals
from evenrank.storage.contract import ITEMS, read_all
from tests.catalogs import clustered
from tests.redis_store import open_redis
from tests.running import EVENRANK, Process, Service, eventually, run


@pytest.fixture
def publish(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "CHUNK_ITEMS", 50)
    monkeypatch.setattr(registry, "SWITCH_SECONDS", 0)

    def publish(frame, batches=None, **flags):
        frame.write_parquet(tmp_path / "catalog.parquet")
        source = CatalogFile(tmp_path / "catalog.parquet")
        if batches:
            source.batches = lambda whole=source.batches: batches(whole())
        return build(source, tmp_path, cluster.settings, **{"as_of": time.time()} | flags)

    return publish


def prices(cluster):
    with opened(None, cluster.settings) as (engine, _):
        items = [catalog.item(row) for catalog, rows in engine.catalog.scan() for row in rows]
        assert engine.catalog.size == len(items)
    return {item.id: item.attributes.get("price") for item in items}


def in_file(frame):
    return dict(frame.select("id", "price").rows())


def change(cluster, *made):
    with closing(open_redis(cluster.url, 10)) as store:
        journals.write_changes(store, made)


def copies(cluster):
    return len({key.split(b":")[3] for keys in cluster.keys("*:catalog:*").values() for key in keys})


def interrupted(batches):
    batch = next(batches)
    yield type(batch)(*(column[:200] for column in vars(batch).values()))
    raise KeyboardInterrupt


@pytest.mark.parametrize(("again", "resumed"), [("same", 150), ("edited", 0), ("shorter", 0)])
def test_only_the_same_items_are_resumed(cluster, publish, again, resumed):
    old, new = clustered(100, seed=1), clustered(400)
    publish(old)
    with pytest.raises(KeyboardInterrupt):
        publish(new, interrupted)
    assert prices(cluster) == in_file(old)
    new = {"same": new, "edited": new.filter(pl.col("id") != "i170"), "shorter": new.head(100)}[again]
    assert publish(new).resumed == resumed
    assert (prices(cluster), copies(cluster)) == (in_file(new), 2)


class Build(Process):
    def ready(self):
        return True


def test_a_killed_build_goes_on_and_a_service_follows_it(cluster, tmp_path):
    for name, frame in (("old", clustered(50)), ("new", clustered(10_000))):
        frame.write_parquet(tmp_path / f"{name}.parquet")
    absent = tmp_path / "absent"
    assert (
        "evenrank build" in run("serve", "--data", absent, "--port", 0, env=cluster.env, check=False).stderr
    )
    build(CatalogFile(tmp_path / "old.parquet"), absent, cluster.settings)
    command = "build", tmp_path / "new.parquet", "--data", absent
    with Service(absent, env=cluster.env) as service, closing(open_redis(cluster.url, 10)) as store:

        def items():
            assert len(service.ids("i0")) == 20
            return service.http.get("/readyz").json()["items"]

        with Build([EVENRANK, *command], cluster.env) as first:
            eventually(lambda: (draft := registry.Registry(store.nodes).read().draft) and draft.stored, 120)
            first.kill()
        assert items() == 50
        assert "Resumed an earlier build" in run(*command, env=cluster.env).stdout
        eventually(lambda: items() == 10_000)
        assert service.http.delete("/items/i1").status_code == 200
        with ThreadPoolExecutor(1) as pool:
            undoing = pool.submit(run, "rollback", "catalog", "--data", absent, env=cluster.env)
            eventually(lambda: items() == 49 and undoing.done())
            undoing.result()
        assert service.http.get("/items/i1").status_code == 404
    assert copies(cluster) == 1 and [path.name for path in absent.iterdir()] == ["store.json"]


def test_live_changes_outlast_builds_and_rollbacks(cluster, publish):
    first, second = clustered(100), clustered(100, seed=1)
    publish(first)
    added = changes.put("new", np.full(16, 0.25, np.float32), "darkest", {"price": 1.0})
    change(cluster, added, Change("i1", changes.WHOLE, None), changes.set_attribute("i2", "price", 2.0))

    def with_changes(frame):
        return {one: price for one, price in in_file(frame).items() if one != "i1"} | {"new": 1.0, "i2": 2.0}

    assert sum(publish(second, as_of=0).live.values()) == 3
    assert prices(cluster) == with_changes(second)
    publish(first, prefer_file=True)
    assert (prices(cluster), copies(cluster)) == (in_file(first.filter(pl.col("id") != "i1")), 2)
    roll_back(None, cluster.settings)
    assert prices(cluster) == with_changes(second)
    with pytest.raises(InputError, match="no earlier build"):
        roll_back(None, cluster.settings)
    with pytest.raises(InputError, match="--prefer-file"):
        change(cluster, added)
        publish(clustered(100, 8))
    assert publish(clustered(100, 8), prefer_file=True).resumed == 100


def test_a_refused_file_leaves_the_published_catalog(cluster, publish):
    whole = clustered(200)
    publish(whole)
    with pytest.raises(InputError, match="repeats"):
        publish(pl.concat([whole, whole.head(1)]))
    with pytest.raises(InputError, match="remove 60%"):
        publish(whole.head(80))
    assert prices(cluster) == in_file(whole)
    assert publish(whole.head(80), force=True).resumed == 80


def test_one_build_at_a_time(cluster, publish, monkeypatch):
    with closing(open_redis(cluster.url, 10)) as store, registry.Registry(store.nodes).lock():
        monkeypatch.setattr(registry, "LEASE_SECONDS", 1)
        with pytest.raises(InputError, match="another build"):
            publish(clustered(10))


def test_racing_and_late_workers_apply_each_change_once_in_order(cluster, publish):
    publish(frame := clustered(30))
    with opened(None, cluster.settings) as (late, store):
        change(cluster, changes.set_attribute("i0", "price", -1.0))
        outdated = list(journals.as_changes(read_all(store, ITEMS)))

        def work(number):
            with opened(None, cluster.settings) as (engine, own):
                for round_ in range(10):
                    change(
                        cluster,
                        *(changes.set_attribute(f"i{n}", "price", round_) for n in range(number, 30, 3)),
                    )
                    after = engine.catalog.applied
                    engine.catalog.apply(list(journals.as_changes(read_all(own, ITEMS, after))))

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(work, range(3)))
        late.catalog.apply(outdated)
        assert {late.catalog.item(one).attributes["price"] for one in frame["id"]} == {9}
        cluster.empty()
        with pytest.raises(Unavailable, match="no longer in Redis"):
            late.catalog.item("i0")


def test_one_server_can_hold_the_catalog(redis_server, catalog_file):
    settings = Settings(redis_url=redis_server.url, retrieval="redis")
    build(CatalogFile(catalog_file), None, settings)
    with opened(None, settings) as (engine, _):
        assert len(engine.related(Query(item_id="00042"), 0.0).ids) == 20
    assert len(redis_server.client.keys("*:items")) == 1
