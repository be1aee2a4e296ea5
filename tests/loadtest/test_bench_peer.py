from collections import Counter

import numpy as np
import polars as pl
import pytest
from pyversity import diversify

from evenrank.loadtest.bench import peer as stack
from evenrank.loadtest.bench.exact import Exact
from evenrank.loadtest.bench.peer import Nearest, Peer, Query, Rerank, rerank
from evenrank.loadtest.catalog import write_catalog


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peer")
    write_catalog(folder / "catalog.parquet", 1500, 32)
    stack.build(folder / "catalog.parquet", folder)
    return folder


@pytest.fixture(scope="module")
def table(folder):
    return pl.read_parquet(folder / "catalog.parquet")


def listed(folder, **query):
    return [int(item["id"]) for item in Peer(folder).related(Query(**query))["items"]]


def by_cosine(table, focal):
    vectors = table["embedding"].to_numpy()
    return [row for row in np.argsort(-vectors @ vectors[focal]).tolist() if row != focal]


def dpp_of(table, focal, rows):
    vectors, rows = table["embedding"].to_numpy(), np.array(rows)
    return rows[diversify(vectors[rows], vectors[rows] @ vectors[focal], 20).indices].tolist()


@pytest.mark.parametrize("focal", [0, 42, 1499])
def test_a_list_is_the_dpp_of_the_nearest_200(folder, table, focal):
    nearest = by_cosine(table, focal)
    assert listed(folder, item_id=f"{focal:05}") == dpp_of(table, focal, nearest[:200])
    bare = Peer(folder).nearest(Nearest(item_id=f"{focal:05}"))["items"]
    assert [int(item["id"]) for item in bare] == nearest[:20]
    assert [item["skin_tone"] for item in bare] == table["skin_tone"].replace("none", None)[
        nearest[:20]
    ].to_list()


@pytest.mark.parametrize("exact_up_to", [0, 20_000])
@pytest.mark.parametrize("share", [0.5, 0.02, 0.004])
def test_filtered_lists_are_full_and_pass(folder, table, share, exact_up_to, monkeypatch):
    monkeypatch.setattr(stack, "EXACT_UP_TO", exact_up_to)
    lowest = table["price"].quantile(1 - share)
    eligible = [row for row in by_cosine(table, 42) if table["price"][row] >= lowest]
    rows = listed(folder, item_id="00042", filters={"price": {"gte": lowest}})
    assert len(set(rows)) == min(20, len(eligible))
    assert set(rows) <= set(eligible)


def test_brands_caps_pages_and_vectors(folder, table):
    brand = table["brand"][7]
    assert set(table["brand"][listed(folder, item_id="00042", filters={"brand": [brand]})]) == {brand}
    capped = listed(folder, item_id="00042", k=100, max_per={"brand": 1})
    assert list(Counter(table["brand"][capped]).values()) == [1] * 100
    cursor = Peer(folder).related(Query(item_id="00042"))["next_cursor"]
    assert len({*listed(folder, item_id="00042"), *listed(folder, item_id="00042", cursor=cursor)}) == 40
    assert listed(folder, embedding=(table["embedding"][42] * 3).to_list())[0] == 42


def test_rerank_lifts_another_tone():
    tones = ["lightest", "lightest", "lightest", "darkest"]
    candidates = [{"id": str(at), "score": -at, "skin_tone": tone} for at, tone in enumerate(tones)]
    assert [item["id"] for item in rerank(Rerank(candidates=candidates, k=2))["items"]] == ["0", "3"]


def test_exact_search_matches_a_full_sort(folder, table):
    exact, focal = Exact(folder / "catalog.parquet"), np.array([42])
    rows, cosines = exact.nearest(exact.vectors[focal], 20, focal)
    assert rows[0].tolist() == by_cosine(table, 42)[:20]
    assert exact.relevance(cosines, cosines).mean() == pytest.approx(1, abs=1e-5)
    darkest = [row for row in by_cosine(table, 42) if table["skin_tone"][row] == "darkest"]
    assert exact.nearest(exact.vectors[focal], 20, focal, group=3)[0][0].tolist() == darkest[:20]
