"""What the contract's small catalogs do not reach: graphs, expressions, and a real catalog."""

import math
import random

import numpy as np
import polars as pl
import pytest
import redis

from evenrank.catalog import changes
from evenrank.catalog.filters import parse_filter
from evenrank.catalog.reading import CatalogFile
from evenrank.catalog.tones import FOUR_RANGES
from evenrank.engine.load_engine import opened
from evenrank.engine.queries import Query
from evenrank.engine.settings import Settings
from evenrank.jobs.build import build
from evenrank.jobs.evaluate import measure
from evenrank.retrieval.vector_sets.expressions import clauses, searchable
from evenrank.storage import journals
from evenrank.storage.contract import ITEMS
from evenrank.storage.redis.topology import parse_nodes
from tests.catalogs import clustered
from tests.retrieval.test_retrieval_contract import FILTERS, Shop
from tests.running import run


def test_graphs_find_each_tone_and_a_rare_far_filter(cluster, tmp_path):
    frame = clustered(24_000)
    vectors = frame["embedding"].to_numpy()
    far = [f"i{row}" for row in np.argsort(vectors @ vectors[0])[:5]]
    frame = frame.with_columns(rare=pl.col("id").is_in(far))
    frame.write_parquet(tmp_path / "catalog.parquet")
    build(CatalogFile(tmp_path / "catalog.parquet"), tmp_path, cluster.settings, partitions=3)
    with opened(tmp_path, cluster.settings) as (engine, store):
        shop = Shop(frame, engine, store)
        assert sorted(shop.ids("i0", filters={"rare": True})) == sorted(far)
        assert sorted(shop.ids("i1", filters={"rare": True})) == sorted(far)
        cases = [
            ({"skin_tones": [tone]}, lambda item, tone=tone: item["skin_tone"] == tone)
            for tone in FOUR_RANGES
        ]
        for at, (options, allowed) in enumerate([*cases, *(({"filters": f}, a) for f, a in FILTERS)]):
            found, exact = (
                shop.ids(f"i{at}", policy="utility", **options),
                shop.nearest(f"i{at}", 20, allowed),
            )
            assert len(found) == len(exact) and len(set(exact) - set(found)) <= 1, options
        assert len(shop.ids("i0", max_per={"topic": 1})) == 20
        assert len(shop.ids("i0", max_per={"size": 2})) == 6
        assert len(shop.ids("i0", max_per={"tags": 1})) == 20
        scanned = [one for catalog, rows in engine.catalog.scan() for one in catalog.ids.texts(rows)]
        assert sorted(scanned) == sorted(shop.items)
    assert [len(keys) for keys in cluster.keys("*:catalog:*").values()] == [6, 6, 6]


def test_a_rare_filter_is_scanned_for_once_until_an_item_changes(cluster, tmp_path):
    frame = clustered(1_000).with_columns(rare=pl.col("id").is_in(["i7", "i8", "i9"]))
    frame.write_parquet(tmp_path / "catalog.parquet")
    build(CatalogFile(tmp_path / "catalog.parquet"), tmp_path, cluster.settings, partitions=3)
    nodes = list(map(cluster.node, cluster.primaries()))

    def searches():
        return sum(node.info("commandstats")["cmdstat_VSIM"]["calls"] for node in nodes)

    def ask(focal, **options):
        before = searches()
        found = engine.related(Query(item_id=focal, **options), 0.0).ids
        return sorted(found), searches() - before

    with opened(tmp_path, cluster.settings) as (engine, store):
        engine.related(Query(item_id="i0"), 0.0)
        unfiltered = ask("i0")[1]
        found, searched = ask("i7", filters={"rare": True})
        assert found == ["i8", "i9"] and searched > unfiltered
        assert ask("i1", filters={"rare": True}) == (["i7", "i8", "i9"], unfiltered)
        opposite = -frame["embedding"].to_numpy()[1]
        added = changes.put("new", opposite / np.linalg.norm(opposite), "darkest", {"rare": True})
        journals.write_changes(store, [added])
        engine.catalog.apply(journals.as_changes(store.read(ITEMS)))
        assert ask("i1", filters={"rare": True})[0] == ["i7", "i8", "i9", "new"]


def test_redis_reads_each_expression_as_its_filter_means(cluster):
    draw = random.Random(0)
    texts = ['"', "\\", '" or 1 or "', ".k", "é", "a", "ab", "1", "[1]"]
    numbers = [0, -0.5, 1e-9, 19.99, 3, 2**53, -1e30, 1e30]
    items = [
        {"whole": draw.choice(texts), 'a "b"': draw.choice(numbers)}
        | {
            name: value
            for name, value in (("gaps", draw.choice(texts)), ("list", draw.sample(texts, 2)))
            if draw.random() < 0.6
        }
        for _ in range(80)
    ]
    node, kinds = cluster.node(cluster.primaries()[0]), {}
    key = next(key for key in map(str, range(99)) if _owns(node, key))
    for at, item in enumerate(items):
        node.execute_command("VADD", key, "VALUES", 2, 1, at, at, "SETATTR", searchable(item, kinds, not at))

    def found(rules):
        expression = " and ".join(clauses(parse_filter(rules), kinds))
        command = "VSIM", key, "VALUES", 2, 1, 1, "COUNT", 99, "FILTER", expression, "TRUTH"
        connection = node.connection_pool.get_connection()
        connection.send_command(*command)
        names = connection.read_response()
        node.connection_pool.release(connection)
        return set(map(int, names))

    for name in ("whole", "gaps", "list") * 10:
        named = draw.sample(texts, draw.randint(0, 3))
        having = {at for at, item in enumerate(items) if set(np.atleast_1d(item.get(name, []))) & set(named)}
        assert found({name: named}) == having
        assert not named or found({name: {"not": named}}) == set(range(80)) - having
    for bound in numbers:
        for operator, holds in (
            ("gt", float.__gt__),
            ("gte", float.__ge__),
            ("lt", float.__lt__),
            ("lte", float.__le__),
        ):
            expected = {at for at, item in enumerate(items) if holds(float(item['a "b"']), float(bound))}
            assert found({'a "b"': {operator: bound}}) == expected
    brands = ["a", *map(str, range(2, 10_001))]
    assert found({"whole": brands}) == {at for at, item in enumerate(items) if item["whole"] == "a"}
    assert clauses(parse_filter({'a "b"': {"lt": math.nextafter(math.inf, 0)}}), kinds) == []


def _owns(node, key):
    try:
        return node.exists(key) == 0
    except redis.ResponseError:
        return False


def test_a_real_catalog_is_ranked_as_by_faiss(cluster, foundations, shared_data, tmp_path):
    run("build", shared_data / "foundations.parquet", "--data", tmp_path, env=cluster.env)
    focal_ids = [f"{n:05}" for n in range(0, 6816, 11)]
    with opened(foundations, Settings()) as (local, _), opened(tmp_path, cluster.settings) as (remote, _):
        expected, found = (measure(engine, "inclusive", focal_ids) for engine in (local, remote))
    for name in ("div_at_k", "relevance_kept"):
        assert found[name] == pytest.approx(expected[name], abs=0.01)


def test_the_node_listing_is_read():
    shards = parse_nodes(
        "a 10.0.0.1:7000@17000,one.example myself,master - 0 0 1 connected 0-99 200 [7->-b]\n"
        "b ::1:7001@17001 master,fail - 0 0 2 disconnected 100-199\n"
        "c 10.0.0.3:7002@17002 slave,fail? a 0 0 1 connected\n"
        "d 10.0.0.4:7003@17003 slave,fail a 0 0 1 disconnected\n"
        "e 10.0.0.5:7004@17004 master - 0 0 0 connected\n",
        ("seed", 1),
    )
    assert [(shard.primary, shard.replicas, shard.ranges) for shard in shards] == [
        (("one.example", 7000), [("10.0.0.3", 7002)], [range(100), range(200, 201)]),
        (("::1", 7001), [], [range(100, 200)]),
    ]
