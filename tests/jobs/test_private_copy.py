from contextlib import closing

import polars as pl
import pytest

from evenrank.engine.load_engine import opened
from evenrank.engine.model import Model
from evenrank.engine.model_store import publish_model
from evenrank.engine.queries import Query
from evenrank.engine.settings import Settings
from evenrank.jobs.private_copy import private_copy
from evenrank.storage.open_store import open_store
from evenrank.storage.records import Event
from tests.running import Service, run


def contents(folder):
    """All but SQLite's shared memory, where a running service marks its own reads."""
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.suffix != ".sqlite-shm"
    }


@pytest.mark.parametrize(
    ("store_env", "ending"),
    [("sqlite", "stopped"), ("sqlite", "running"), ("sqlite", "killed"), ("redis", "running")],
    indirect=["store_env"],
)
def test_a_copy_has_changes_and_model_but_no_user_and_writes_nothing(data, store_env, ending):
    settings = Settings(redis_url=store_env.get("EVENRANK_REDIS_URL", ""))
    model = Model.untrained()
    model.name, model.trained_through = "current", 4e9
    with closing(open_store(data, settings)) as real:
        publish_model(real, model)
        real.add_events([Event("real-user", 1.0, "e1", "hide", "00001")])
    with Service(data, env=store_env) as service:
        assert service.http.delete("/items/00007").is_success
        if ending != "running":
            service.stop() if ending == "stopped" else service.kill()
        before = contents(data)
        with private_copy(data, settings) as (folder, private), opened(folder, private) as (engine, store):
            assert engine.catalog.item("00007") is None and engine.catalog.size == 1999
            assert (engine.model.name, engine.model.trained_through) == ("current", 0)
            assert not list(store.events()) and not len(store.users(["real-user"])[0].hidden)
            assert all(path.is_symlink() for path in (folder / "snapshots").iterdir())
            store.add_events([Event("simulated", 2.0, "e2", "save", "00002")])
        assert not folder.exists() and contents(data) == before
    with closing(open_store(data, settings)) as real:
        assert [event.user_id for some in real.events() for event in some] == ["real-user"]


def test_a_catalog_in_redis_is_brought_over(built_synthetic, redis_server, tmp_path):
    env = {"EVENRANK_REDIS_URL": redis_server.url, "EVENRANK_RETRIEVAL": "redis"}
    run("build", built_synthetic / "catalog.parquet", "--data", tmp_path / "unused", env=env)
    settings = Settings(redis_url=redis_server.url, retrieval="redis")
    with private_copy(tmp_path / "unused", settings) as copy, opened(*copy) as (engine, _):
        redis_server.stop()
        item = engine.catalog.item("00042")
        assert engine.catalog.size == 2000 and len(engine.related(Query(item_id="00042"), 0).ids) == 20
    row = pl.read_parquet(built_synthetic / "catalog.parquet").row(42, named=True)
    assert item.attributes["title"] == row["title"]
    assert item.vector.tolist() == pytest.approx(row["embedding"], abs=1e-3)
