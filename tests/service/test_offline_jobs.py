import json
import subprocess
import sys

import polars as pl
import pytest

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


def test_export_keeps_formulas_as_text_in_csv(tmp_path):
    clustered(2).with_columns(id=pl.Series(["=1+1", "0042"])).write_parquet(tmp_path / "catalog.parquet")
    run("build", tmp_path / "catalog.parquet", "--data", tmp_path)
    for name, flags, expected in (
        ("a.csv", [], "'=1+1"),
        ("b.csv", ["--exact"], "=1+1"),
        ("c.jsonl", [], "=1+1"),
    ):
        run("export", "--data", tmp_path, "--out", tmp_path / name, *flags)
        lists = (
            pl.read_ndjson(tmp_path / name)
            if name.endswith("jsonl")
            else pl.read_csv(tmp_path / name, infer_schema=False)
        )
        assert lists["item_id"].to_list() == ["0042", expected]


def test_tuned_settings_hold_on_the_whole_catalog(foundations, tmp_path):
    (given := tmp_path / "given.toml").write_text("port = 9999")
    run(
        "tune",
        "--data",
        foundations,
        "--out",
        tmp_path / "tuned.toml",
        "--keep",
        0.96,
        "--sample",
        400,
        "--config",
        given,
    )
    done = run("evaluate", "--data", foundations, "--json", "--config", tmp_path / "tuned.toml")
    inclusive = json.loads(done.stdout)["policies"]["inclusive"]
    assert inclusive["relevance_kept"] >= 0.95 and inclusive["div_at_k"] >= 0.9 and inclusive["entropy"] > 1.6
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
