"""`build`, `rerank` and the jobs, as Python functions."""

import json

import httpx
import numpy as np
import pandas as pd
import polars as pl
import pytest

import evenrank
from tests.running import EVENRANK, Process, free_port, run


@pytest.fixture(scope="module")
def table(built_synthetic):
    return pl.read_parquet(built_synthetic / "catalog.parquet").head(200)


def lists_of(data):
    with evenrank.open(data) as shop:
        queries = [{"item_id": f"{n:05}", "filters": {"price": {"lt": 80}}} for n in range(10)]
        return [answer.items for answer in shop.related_many(queries)]


def test_tables_in_memory_give_the_lists_of_their_file(table, tmp_path):
    table.write_parquet(tmp_path / "catalog.parquet")
    evenrank.build(tmp_path / "catalog.parquet", data=tmp_path / "file")
    expected = lists_of(tmp_path / "file")
    vectors = {"vectors": np.array(table["embedding"].to_list(), np.float32)}
    for number, (given, options) in enumerate(
        [(table.to_arrow(), {}), (table.to_pandas().set_index("id"), {}), (table.drop("embedding"), vectors)]
    ):
        built = evenrank.build(given, data=tmp_path / str(number), **options)
        assert (built.items, built.dimensions) == (200, 32)
        assert lists_of(tmp_path / str(number)) == expected


def test_mistakes_in_a_build(table, tmp_path):
    for given, options, message in [
        (pl.concat([table, table.head(1)]), {}, "^the table, row 201 .*repeats"),
        (pd.DataFrame({"id": [1, "a"]}), {}, "cannot read the table.*column id"),
        ([1, 2], {}, "not list"),
        ("nothing.parquet", {}, "no file nothing.parquet"),
        (table, {"as_of": "noon"}, "is no time"),
        (table, {"id_colum": "id"}, "id_colum"),
    ]:
        with pytest.raises(evenrank.InputError, match=message):
            evenrank.build(given, tmp_path, **options)


def test_evaluate_returns_what_its_json_prints(data):
    printed = json.loads(run("evaluate", "--data", data, "--sample", 20, "--k", 8, "--json").stdout)
    assert evenrank.evaluate(data, sample=20, k=8) == printed
    with pytest.raises(evenrank.InputError, match=r"^sample: "):
        evenrank.evaluate(data, sample=0)
    with pytest.raises(evenrank.InputError, match="the log has 0 lists"):
        evenrank.train(data)


def test_rerank_takes_lists_and_arrays():
    scores, tones = [12.5, 12.4, 11.8], ["lightest", "lightest", "darkest"]
    assert evenrank.rerank(scores, tones, k=2) == [0, 2]
    assert evenrank.rerank(np.array(scores), np.array(tones), k=2, diversity=0) == [0, 1]
    assert evenrank.rerank(pd.Series(scores), pl.Series([1, 2, 10]), k=2, tone_scale="monk") == [0, 2]
    for gaps in (pd.Series([1, None, 10]), pd.Series([1, None, 10], dtype="Int64")):
        assert evenrank.rerank(scores, gaps, tone_scale="monk") == [0, 1, 2]
    assert evenrank.rerank([], []) == []
    for arguments, message in [
        ((scores, tones[:2]), "3 scores, 2 skin_tones"),
        (([float("nan")], ["darkest"]), "finite"),
        ((scores, ["a", "b", "c"]), "unknown skin tone"),
        ((scores, tones, 0), "^k: "),
    ]:
        with pytest.raises(evenrank.InputError, match=message):
            evenrank.rerank(*arguments)


class RerankService(Process):
    def __init__(self, folder, *flags):
        port = free_port()
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False)
        super().__init__([EVENRANK, "serve", "--port", port, *flags], cwd=folder)

    def ready(self):
        return self.http.get("/readyz").is_success


def test_a_service_with_no_catalog_reranks_as_python_does(tmp_path):
    random = np.random.default_rng(0)
    scores, tones = random.normal(size=60), random.integers(1, 11, 60)
    candidates = [{"id": at, "score": scores[at], "skin_tone": int(tones[at])} for at in range(60)]
    with RerankService(tmp_path, "--tone-scale", "monk") as service:
        items = service.http.post("/rerank", json={"candidates": candidates}).json()["items"]
        refused = service.http.post("/related-items", json={"item_id": "00042"})
        assert 'route="/rerank"' in service.http.get("/metrics").text
    assert [int(item["id"]) for item in items] == evenrank.rerank(scores, tones, tone_scale="monk")
    assert refused.status_code == 404 and "--data" in refused.json()["detail"]
    assert not list(tmp_path.iterdir())
