"""A newer file against live changes, as users meet it: commands, services, backups, replicas and 0.1.0's data."""

import os
import shutil
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from evenrank.catalog.changes import CLEARED, TONE, WHOLE, Change, put, set_attribute
from evenrank.catalog.data_folder import DataFolder
from evenrank.catalog.reading import CatalogFile
from evenrank.engine.load_engine import opened
from evenrank.engine.settings import Settings
from evenrank.errors import InputError
from evenrank.jobs.adopt import adopt_store
from evenrank.jobs.build import build, roll_back
from evenrank.jobs.fold import fold
from evenrank.jobs.migrate import migrate
from evenrank.storage.journals import write_changes
from tests.catalogs import clustered
from tests.released.test_released_data import released  # noqa: F401
from tests.running import Service, eventually, run

FIRST = clustered(40, dimensions=8).with_columns(price=80, in_stock=True, skin_tone=pl.lit("lightest"))


class Shop:
    def __init__(self, data, settings):
        self.data, self.settings, self.file = data, settings, data.with_suffix(".parquet")

    def build(self, frame=FIRST, price=None, **options):
        (frame.with_columns(price=price) if price else frame).write_parquet(self.file)
        return build(CatalogFile(self.file), self.data, self.settings, **{"as_of": time.time()} | options)

    def change(self, *made):
        with opened(self.data, self.settings) as (_, store):
            write_changes(store, made)

    def fold(self):
        fold(self.data, self.settings, DataFolder(self.data).current().snapshot)

    def item(self, item_id):
        with opened(self.data, self.settings) as (engine, _):
            return engine.catalog.item(item_id)

    def prices(self, *item_ids):
        return [item and item.attributes["price"] for item in map(self.item, item_ids)]


@pytest.fixture(params=["sqlite", "redis-store", "redis-catalog"])
def shop(request, tmp_path):
    url = "" if request.param == "sqlite" else request.getfixturevalue("redis_server").url
    retrieval = "redis" if request.param == "redis-catalog" else "faiss"
    return Shop(tmp_path / "data", Settings(redis_url=url, retrieval=retrieval))


def test_nightly_files_under_a_running_service(tmp_path):
    data, file = tmp_path / "data", tmp_path / "catalog.parquet"

    def nightly(price, *flags):
        FIRST.with_columns(price=price).write_parquet(file)
        said = run("build", file, "--data", data, *flags).stdout
        eventually(lambda: service.http.get("/readyz").json()["snapshot"] in said)
        return said

    def patch(item_id, **fields):
        service.http.patch("/items", json={"items": [{"id": item_id, **fields}]}).raise_for_status()

    def item(item_id):
        return service.http.get(f"/items/{item_id}").json()

    Shop(data, Settings()).build()
    with Service(data) as service:
        patch("i1", attributes={"price": 5, "in_stock": False})
        exported = datetime.now(UTC).isoformat()
        patch("i2", attributes={"price": 6}, skin_tone="darkest")
        service.http.delete("/items/i3")
        said = nightly(99, "--as-of", exported)
        assert [item(one)["attributes"]["price"] for one in ("i1", "i2")] == [99, 6]
        assert item("i1")["attributes"]["in_stock"] is False
        for line in ("replaced by the file: 1", "in place of the file's tone: 1", "stay deleted: 1"):
            assert line in said
        nightly(120)
        assert [item(one)["attributes"]["price"] for one in ("i1", "i2")] == [120, 120]
        assert item("i2")["skin_tone"] == "darkest"
        patch("i2", skin_tone=None)
        assert item("i2")["skin_tone"] == "lightest"
    refused = run("build", file, "--data", data, "--as-of", "last night", check=False)
    assert refused.returncode and "is no time" in refused.stderr


def test_a_file_is_as_old_as_its_last_modification(tmp_path):
    (shop := Shop(tmp_path / "data", Settings())).build()
    shop.change(set_attribute("i1", "price", 5))
    FIRST.with_columns(price=99).write_parquet(shop.file)
    os.utime(shop.file, (0, time.time() - 3600))
    build(CatalogFile(shop.file), shop.data, shop.settings, prefer_file=True)
    assert shop.prices("i0", "i1") == [99, 5]


def test_a_file_that_lost_its_tones_needs_force(shop):
    shop.build()
    few = FIRST.with_columns(skin_tone=pl.when(pl.int_range(40) < 19).then("skin_tone"))
    for frame, cause in ((FIRST.drop("skin_tone"), "no skin tone column"), (few, "for 19 items")):
        with pytest.raises(InputError, match=f"{cause}.*--force"):
            shop.build(frame)
    assert shop.item("i30").label == "lightest"
    shop.build(FIRST.drop("skin_tone"), force=True)
    shop.change(*(Change(f"i{n}", TONE, "darkest") for n in range(30)))
    shop.build(FIRST.drop("skin_tone"))  # people's labels are not the file's to lose


def test_an_attribute_that_the_file_loses_stays_known_to_boosts_but_filters_need_force(shop):
    shop.build(FIRST.with_columns(promo=1))
    shop.settings = Settings(
        **shop.settings.model_dump(include={"redis_url", "retrieval"}),
        utility={"boosts": {"promo": 0.02}},
        defaults={"filters": {"in_stock": True}},
    )
    shop.build(FIRST.with_columns(promo=pl.lit("none today")))
    shop.build()
    with pytest.raises(InputError, match=r"'in_stock'.*--force"):
        shop.build(FIRST.drop("in_stock"))
    shop.build(FIRST.drop("in_stock"), force=True)
    assert shop.prices("i1") == [80]  # the engine starts


@pytest.mark.parametrize("folded", [False, True])
def test_replicas_and_restored_folders_follow_the_store(tmp_path, redis_server, folded):
    one, two, restored, new = (
        Shop(tmp_path / name, Settings(redis_url=redis_server.url))
        for name in ("one", "two", "restored", "new")
    )
    one.build()
    two.build()
    one.change(set_attribute("i1", "price", 5), put("i2", np.eye(8)[0], None, {"price": 6}))
    if folded:
        two.fold()
    shutil.copytree(two.data, restored.data)
    one.build(shorter := FIRST.filter(pl.col("id") != "i2"), price=99)
    one.change(set_attribute("i3", "price", 7))
    assert restored.prices("i0", "i1", "i2", "i3") == [80, 99, None, 7]
    for replica in (two, new):  # their copies of the file are newer than the last change
        replica.build(shorter, price=99)
        assert replica.prices("i0", "i1", "i2", "i3") == [99, 99, None, 7]
    restored.fold()
    for replica in (one, two):
        roll_back(replica.data, replica.settings)
    for replica in (one, two, restored):
        assert replica.prices("i0", "i1", "i2", "i3") == [80, 5, 6, 7]


def test_the_store_keeps_only_the_builds_that_a_rollback_can_reach(tmp_path):
    shop, builds = Shop(tmp_path / "data", Settings()), []
    for price in range(1, 6):
        builds.append(shop.build(price=price).release.build)
    with opened(shop.data, shop.settings) as (_, store):
        sizes = [sum(len(entry.body) for entry in store.read(f"build/{one}/digest")) for one in builds]
    assert [bool(size) for size in sizes] == [False, False, True, True, True]


KILLED_BUILD = """
import os, signal, sys
from evenrank.cli import main
from evenrank.catalog.data_folder import DataFolder
from evenrank.storage.build_history import BuildHistory

owner, step = {"publish": DataFolder, "commit": BuildHistory}[sys.argv[1]], sys.argv.pop(1)
setattr(owner, step, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
main()
"""


@pytest.mark.parametrize(("step", "prices"), [("publish", [80, 5]), ("commit", [99, 99])])
def test_a_build_killed_beside_its_switch_is_whole_or_absent(tmp_path, step, prices):
    (shop := Shop(tmp_path / "data", Settings())).build()
    shop.change(set_attribute("i1", "price", 5))
    FIRST.with_columns(price=99).write_parquet(shop.file)
    arguments = ["build", shop.file, "--data", shop.data, "--as-of", str(time.time())]
    killed = subprocess.run([sys.executable, "-c", KILLED_BUILD, step, *arguments], capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert shop.prices("i0", "i1") == prices
    shop.build(price=80)
    assert shop.prices("i0", "i1") == [80, prices[1] if step == "publish" else 80]


@pytest.fixture
def upgraded(released):  # noqa: F811
    """0.1.0 built `second` with --prefer-file over a price of 1 for i1. Then i2's price was set to 5."""
    folder, env = released
    settings = Settings(
        redis_url=env.get("EVENRANK_REDIS_URL", ""), retrieval=env.get("EVENRANK_RETRIEVAL", "faiss")
    )
    return Shop(folder / "data", settings), pl.read_parquet(folder / "second.parquet")


def test_the_rule_takes_over_from_what_0_1_0_stored(upgraded):
    shop, second = upgraded
    shop.build(second)
    assert shop.prices("i1", "i2", "i5", "new") == [second["price"][1], 5, None, 7]
    assert [shop.item(one).label for one in ("i3", "i6", "i7")] == [
        "darkest",
        "lightest",
        second["skin_tone"][7],
    ]
    shop.build(second, price=300)
    assert shop.prices("i1", "i2", "i5", "new") == [300, 300, None, 7]
    roll_back(shop.data, shop.settings)
    assert shop.prices("i1", "i2") == [second["price"][1], 5]


def test_the_first_file_after_0_1_0_wins_where_the_previous_value_is_known(upgraded):
    shop, second = upgraded
    shop.change(set_attribute("i9", "price", 9), Change("i10", WHOLE, None))
    assert shop.prices("i9") == [9]
    shop.build(second.filter(pl.col("id") != "i9"), price=300)
    overwritten = shop.settings.retrieval == "redis"
    assert shop.prices("i1", "i2", "i9", "i10") == [300, 5 if overwritten else 300, None, None]


def test_what_0_1_0_replaced_moves_into_the_store_when_it_is_opened(upgraded):
    shop, second = upgraded
    assert shop.prices("i2") == [5]
    shutil.rmtree(shop.data / "snapshots", ignore_errors=True)
    (shop.data / "published.json").unlink(missing_ok=True)
    shop.build(second)
    assert shop.prices("i1", "i2") == [second["price"][1], 5]


def test_a_running_replica_follows_the_build_and_rollback_of_another(tmp_path, redis_server):
    one, two = (Shop(tmp_path / name, Settings(redis_url=redis_server.url)) for name in ("one", "two"))
    one.build()
    two.build()
    one.change(set_attribute("i1", "price", 5))
    with Service(two.data, env={"EVENRANK_REDIS_URL": redis_server.url}) as service:
        one.build(price=99)
        eventually(lambda: service.http.get("/items/i1").json()["attributes"]["price"] == 99)
        roll_back(one.data, one.settings)
        eventually(lambda: service.http.get("/items/i1").json()["attributes"]["price"] == 5)
        assert service.output().count("snapshot_loaded") == 2


def test_an_adopted_store_has_its_changes_replayed_from_the_start(tmp_path):
    shop, other = (Shop(tmp_path / name, Settings()) for name in ("data", "other"))
    shop.build()
    other.build()
    other.change(Change("i2", WHOLE, None))
    shop.change(set_attribute("i1", "price", 5))
    shop.fold()
    shutil.copy(other.data / "store.sqlite", shop.data)
    adopt_store(shop.data, shop.settings)
    assert shop.prices("i2") == [None]


def test_a_fold_keeps_the_file_that_the_store_never_saw_built(tmp_path, redis_server):
    Shop(tmp_path / "data", Settings()).build()
    shop = Shop(tmp_path / "data", Settings(redis_url=redis_server.url))
    shop.change(set_attribute("i1", "price", 5), set_attribute("i2", "in_stock", False))
    shop.fold()
    shop.build(price=99)
    assert shop.prices("i1") == [99] and shop.item("i2").attributes["in_stock"] is False
    roll_back(shop.data, shop.settings)
    assert shop.prices("i1") == [5]


def test_a_catalog_that_moves_to_redis_takes_the_rule_along(tmp_path, redis_server):
    (shop := Shop(tmp_path / "data", Settings())).build(FIRST.with_columns(promo=1))
    shop.change(set_attribute("i1", "price", 5))
    shop.build(price=99)
    shop.change(set_attribute("i2", "price", 6), Change("i3", TONE, "darkest"))
    exported = time.time()
    shop.change(set_attribute("i4", "price", 7))
    shop.fold()
    shop.settings = Settings(redis_url=redis_server.url, retrieval="redis", utility={"boosts": {"promo": 1}})
    migrate(shop.data, shop.settings)
    shop.change(Change("i3", TONE, CLEARED))
    assert shop.prices("i1", "i2", "i4") == [99, 6, 7] and shop.item("i3").label == "lightest"
    shop.build(price=120, as_of=exported)
    assert shop.prices("i1", "i2", "i4") == [120, 120, 7]
