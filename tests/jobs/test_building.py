import json
import math
import subprocess
import threading

import polars as pl
import pytest

from evenrank.catalog.changes import set_attribute
from evenrank.catalog.data_folder import DataFolder
from evenrank.catalog.reading import CatalogFile
from evenrank.catalog.snapshot import load_snapshot
from evenrank.engine.load_engine import opened
from evenrank.engine.settings import Settings
from evenrank.errors import InputError
from evenrank.jobs.build import build
from evenrank.storage.journals import write_changes
from evenrank.storage.open_store import store_of
from tests.catalogs import clustered
from tests.running import EVENRANK, Service, eventually, run


def evaluated(data, *flags):
    return json.loads(run("evaluate", "--data", data, "--json", *flags).stdout)["policies"]


def test_foundations_reach_the_targets(foundations):
    policies = evaluated(foundations)
    deeper = {
        name: found["tone_shares"]["darkest"] + found["tone_shares"]["second_darkest"]
        for name, found in policies.items()
    }
    assert policies["inclusive"]["div_at_k"] >= 0.90 and policies["inclusive"]["relevance_kept"] >= 0.97
    assert policies["utility"]["div_at_k"] == pytest.approx(0.14, abs=0.005)
    assert policies["utility"]["relevance_kept"] == pytest.approx(1)
    assert deeper["inclusive"] >= 1.1 * deeper["utility"]
    assert policies["round_robin"]["relevance_kept"] < policies["inclusive"]["relevance_kept"]


def test_a_large_synthetic_catalog_reaches_the_targets(tmp_path):
    run("generate", "--items", 100_000, "--seed", 5, "--out", tmp_path / "large.parquet")
    run("build", tmp_path / "large.parquet", "--data", tmp_path / "data")
    inclusive = evaluated(tmp_path / "data", "--sample", 3000)["inclusive"]
    assert inclusive["div_at_k"] >= 0.99 and inclusive["relevance_kept"] >= 0.97


def test_merchandise_builds_with_no_options_and_serves_full_lists(shared_data, tmp_path):
    said = run("build", shared_data / "merchandise.csv", "--data", tmp_path).stdout
    assert all(
        part in said for part in ("35 items of 384", "product_id", "product_vector", "nothing to diversify")
    )
    with Service(tmp_path) as service:
        assert len(set(service.ids("DSH916XL"))) == 20


def test_a_bad_or_short_file_leaves_the_catalog_as_it_was(data, tmp_path, built_synthetic):
    before, catalog = DataFolder(data).releases(), pl.read_parquet(built_synthetic / "catalog.parquet")
    catalog.head(900).write_parquet(tmp_path / "short.parquet")
    pl.concat([catalog, catalog.head(1)]).write_parquet(tmp_path / "repeat.parquet")
    for name, cause in (("short", "--force"), ("repeat", "00000"), ("absent", "absent")):
        done = run("build", tmp_path / f"{name}.parquet", "--data", data, check=False)
        assert done.returncode and cause in done.stderr
    assert DataFolder(data).releases() == before and not list(data.glob("*.draft"))
    assert "900 items" in run("build", tmp_path / "short.parquet", "--data", data, "--force").stdout


def test_the_file_does_not_win_over_a_change_made_during_its_build(data, built_synthetic):
    def reprice(item_id):
        with store_of(data, Settings()) as store:
            write_changes(store, [set_attribute(item_id, "price", -1)])

    class SlowFile(CatalogFile):
        def batches(self):
            reprice("00002")
            return super().batches()

    reprice("00001")
    build(SlowFile(built_synthetic / "catalog.parquet"), data, Settings(), prefer_file=True, as_of=math.inf)
    with opened(data, Settings()) as (engine, _):
        before, during = (engine.catalog.item(one).attributes["price"] for one in ("00001", "00002"))
    assert before > 0 and during == -1


@pytest.mark.parametrize("retrieval", ["faiss", "redis"])
def test_a_catalog_that_does_not_fit_the_settings_is_not_published(tmp_path, request, retrieval):
    url = request.getfixturevalue("redis_server").url if retrieval == "redis" else ""
    settings = Settings(retrieval=retrieval, redis_url=url, defaults={"max_per": {"brand": 2}})
    clustered(30).write_parquet(tmp_path / "fit.parquet")
    clustered(30).drop("brand").write_parquet(tmp_path / "unfit.parquet")
    built = build(CatalogFile(tmp_path / "fit.parquet"), tmp_path, settings)
    with pytest.raises(InputError, match=r"cannot take effect.*'brand'"):
        build(CatalogFile(tmp_path / "unfit.parquet"), tmp_path, settings)
    with opened(tmp_path, settings) as (engine, _):
        assert engine.catalog.name == built.release.snapshot


def test_a_summary_survives_an_ascii_output(tmp_path):
    clustered(3).rename({"size": "größe"}).write_parquet(tmp_path / "catalog.parquet")
    done = run("build", tmp_path / "catalog.parquet", "--data", tmp_path, env={"PYTHONIOENCODING": "ascii"})
    assert r"gr\xf6" in done.stdout


def test_builds_and_rollbacks_under_load_fail_no_request(data, tmp_path, built_synthetic):
    catalog = pl.read_parquet(built_synthetic / "catalog.parquet")
    catalog.head(1500).write_parquet(tmp_path / "smaller.parquet")
    clustered(60_000).write_parquet(tmp_path / "slow.parquet")
    with Service(data, "--workers", 2) as service:
        service.http.headers["Connection"] = "close"
        statuses, done = [], threading.Event()

        def load():
            while not done.wait(0.01):
                statuses.append(service.http.post("/related-items", json={"item_id": "00001"}).status_code)

        def serving(items):
            return eventually(
                lambda: all(service.http.get("/readyz").json()["items"] == items for _ in range(10))
            )

        (thread := threading.Thread(target=load)).start()
        try:
            with subprocess.Popen(
                [EVENRANK, "build", tmp_path / "slow.parquet", "--data", data, "--force"]
            ) as killed:
                eventually(lambda: list(data.glob("build.draft/*/vectors")), 60)
                killed.kill()
            serving(2000)
            run("build", tmp_path / "smaller.parquet", "--data", data)
            serving(1500)
            run("rollback", "catalog", "--data", data)
            serving(2000)
        finally:
            done.set()
            thread.join()
    assert set(statuses) == {200} and not list(data.glob("*.draft"))
    assert "no earlier build" in run("rollback", "catalog", "--data", data, check=False).stderr


def test_damage_to_any_file_is_refused_by_name(data):
    folder = DataFolder(data).folder_of(DataFolder(data).current())
    for path in (path for path in folder.iterdir() if path.stat().st_size):
        whole = path.read_bytes()
        for damaged in (whole[:-1], bytes([whole[0] ^ 1]) + whole[1:]):
            path.write_bytes(damaged)
            with pytest.raises(InputError, match=f"{path.name} is damaged"):
                load_snapshot(folder)
        path.write_bytes(whole)
    (folder / "index.faiss").unlink()
    for workers in (1, 2):
        done = run("serve", "--data", data, "--port", 0, "--workers", workers, check=False)
        assert done.returncode and "index.faiss is damaged" in done.stderr


def test_a_newer_format_is_refused(data):
    manifest = next(data.glob("snapshots/*/manifest.json"))
    manifest.write_text(manifest.read_text().replace('"format":1', '"format":99'))
    assert "upgrade evenrank" in run("evaluate", "--data", data, check=False).stderr
