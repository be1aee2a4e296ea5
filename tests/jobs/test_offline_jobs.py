import json
import subprocess
import sys
from itertools import product

import numpy as np
import polars as pl
import pytest

from evenrank.engine.load_engine import opened
from evenrank.engine.pipeline import Engine
from evenrank.engine.queries import Options, Query
from evenrank.engine.settings import Settings
from evenrank.jobs import export
from evenrank.jobs.evaluate import measure
from evenrank.jobs.slates import sample_ids
from evenrank.jobs.tune import tune
from tests.catalogs import clustered
from tests.running import Service, run


def test_export_gives_the_services_own_lists(data, tmp_path):
    (config := tmp_path / "settings.toml").write_text("[defaults]\nk = 8\nmax_per = {brand = 1}")
    with Service(data, "--config", config) as service:
        service.http.delete("/items/00003")
        run("export", "--data", data, "--out", tmp_path / "lists.parquet", "--config", config)
        lists = pl.read_parquet(tmp_path / "lists.parquet")
        assert lists.columns == ["focal_id", "position", "item_id", "score", "skin_tone"]
        assert lists.height == 1999 * 8 and "00003" not in {*lists["focal_id"], *lists["item_id"]}
        for focal in ("00000", "01000", "01001", "01999"):
            served = [
                (focal, at, *item.values()) for at, item in enumerate(service.related(focal)["items"], 1)
            ]
            assert lists.filter(focal_id=focal).rows() == served


def test_several_processes_export_the_same_lists_as_one(data, tmp_path, monkeypatch):
    export.export(data, Settings(), tmp_path / "one.parquet", Options(k=3), spreadsheet_safe=True)
    monkeypatch.setattr(export, "LISTS_PER_PROCESS", 1_000)
    monkeypatch.setattr(export.os, "process_cpu_count", lambda: 2)
    export.export(data, Settings(), tmp_path / "two.parquet", Options(k=3), spreadsheet_safe=True)
    one, two = (pl.read_parquet(tmp_path / f"{name}.parquet") for name in ("one", "two"))
    assert one.height == 6_000 and one.equals(two)


def test_export_keeps_formulas_as_text_in_csv(tmp_path):
    clustered(2).with_columns(id=pl.Series(["=1+1", "0042"])).write_parquet(tmp_path / "catalog.parquet")
    run("build", tmp_path / "catalog.parquet", "--data", tmp_path)
    for flags, expected in (([], "'=1+1"), (["--exact"], "=1+1")):
        run("export", "--data", tmp_path, "--out", tmp_path / "lists.csv", *flags)
        assert pl.read_csv(tmp_path / "lists.csv", infer_schema=False)["item_id"].to_list() == [
            "0042",
            expected,
        ]


def test_tuned_settings_hold_on_the_whole_catalog(foundations, tmp_path):
    (given := tmp_path / "given.toml").write_text("port = 9999")
    flags = "--keep", 0.96, "--sample", 400, "--config", given
    run("tune", "--data", foundations, "--out", tmp_path / "tuned.toml", *flags)
    done = run("evaluate", "--data", foundations, "--json", "--config", tmp_path / "tuned.toml")
    inclusive = json.loads(done.stdout)["policies"]["inclusive"]
    assert (
        inclusive["relevance_kept"] >= 0.95
        and inclusive["div_at_first_screen"] >= 0.9
        and inclusive["entropy"] > 1.6
    )
    assert "port = 9999" in (tmp_path / "tuned.toml").read_text()
    assert (tmp_path / "tuned.png").read_bytes().startswith(b"\x89PNG")


def test_supply_gaps_find_a_planted_gap_and_put_traffic_first(built_synthetic, tmp_path):
    catalog = pl.read_parquet(built_synthetic / "catalog.parquet")
    planted = catalog.filter(
        ~pl.col("category").is_in(["dress", "coat"]) | pl.col("skin_tone").ne_missing("darkest")
    )
    planted.write_parquet(tmp_path / "catalog.parquet")
    run("build", tmp_path / "catalog.parquet", "--data", tmp_path)

    def gaps():
        return json.loads(run("evaluate", "--data", tmp_path, "--json").stdout)["supply_gaps"]

    before = gaps()
    assert {gap["category"] for gap in before["categories"][:2]} == {"dress", "coat"}
    assert all(gap["missing"]["darkest"] == gap["items_with_gap"] > 0 for gap in before["categories"][:2])
    with Service(tmp_path) as service:
        for _ in range(3):
            service.related(busy := before["items"][-1]["id"])
    first = gaps()["items"][0]
    assert (first["id"], first["traffic"]) == (busy, pytest.approx(3))


def test_help_imports_no_heavy_library():
    script = (
        "import sys, evenrank.cli; evenrank.cli.app(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "evenrank.cli" in loaded and not {"faiss", "numba", "polars", "pandas", "numpy"} & set(loaded)


def test_measures_agree_with_the_lists_and_pass_over_a_deleted_item(data):
    with opened(data, Settings()) as (engine, _):
        ids = sample_ids(engine.catalog.scan(), 100)
        found = measure(engine, "inclusive", [*ids, "deleted meanwhile"])
        slates = [engine.related(Query(item_id=item_id), 0.0) for item_id in ids]
    assert len(set(ids)) == 100
    relevance = [slate.candidates.relevance[slate.picks].mean() for slate in slates]
    assert found["relevance_kept"] == pytest.approx(np.mean(relevance))
    assert found["div_at_k_all_focals"] == np.mean([{0, 1, 2, 3} <= set(slate.groups) for slate in slates])
    screens = [{0, 1, 2, 3} <= set(slate.groups[:8]) for slate in slates]
    assert found["div_at_first_screen_all_focals"] == np.mean(screens)
    attention = [
        sum(1 / np.log2(2 + at) for slate in slates for at, group in enumerate(slate.groups) if group == tone)
        for tone in range(4)
    ]
    assert list(found["tone_shares_by_position"].values()) == pytest.approx(
        np.divide(attention, sum(attention))
    )
    assert found["unlabelled_share"] == pytest.approx(np.mean([slate.groups == 4 for slate in slates]))


def test_a_sample_is_the_same_however_the_scan_is_cut(data):
    with opened(data, Settings()) as (engine, _):
        ((catalog, rows),) = engine.catalog.scan()
    lowest = rows[np.argsort(np.random.default_rng(3).random(len(rows)))]
    for size, parts in product((1, 50, 5000), (1, 7, 100)):
        scan = [(catalog, part) for part in np.array_split(rows, parts)]
        assert sample_ids(scan, size, seed=3) == catalog.ids.texts(lowest[:size])


def test_each_trial_measures_what_its_settings_would_serve(data):
    with opened(data, Settings()) as (engine, _):
        ids = sample_ids(engine.catalog.scan(), 80)[::2]
        for trial in tune(engine, keep=0.9, sample=40).trials:
            ranking = {"floor": trial.floor, "theta": trial.theta}
            settings = Settings(ranking=ranking, defaults={"diversity": trial.diversity})
            found = measure(Engine(engine.catalog, settings), "inclusive", ids)
            assert (found["entropy"], found["relevance_kept"]) == (trial.entropy, trial.relevance_kept)
