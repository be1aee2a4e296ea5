"""No one item breaks another request, or the next start."""

import json

import pytest

from evenrank.catalog.data_folder import DataFolder
from evenrank.catalog.reading import CatalogFile
from evenrank.engine.load_engine import opened
from evenrank.engine.queries import Query
from evenrank.engine.settings import Settings
from evenrank.jobs.build import build
from evenrank.jobs.fold import fold
from tests.catalogs import clustered
from tests.running import Service

FRAME = clustered(200, dimensions=8)
UTILITY, DEFAULTS = {"boosts": {"size": 0.02}}, {"max_per": {"topic": 200}}
ODD_VALUES = [
    ["a", "b"],
    [],
    [1, "1", True, 1.5],
    list(range(10_000)),
    "",
    "text",
    'a\0"\\\n\u2028😀',
    "9" * 400,
    "0001-01-01T00:00:00+23:59",
    "9999-12-31T23:59:59-23:59",
    True,
    1.7e308,
    -1.7e308,
    5e-324,
    2**64 - 1,
    -(2**63),
]
ODD_NAMES = [" ", "-", "\0", "k", "id", "state", "a.b", "İ" * 256]
REQUESTS = [
    {},
    {"policy": "utility", "explain": True},
    {"policy": "discovery", "content_diversity": 0.5, "explain": True},
    {"max_per": {"brand": 3, "size": 20}},
    {"exclude_same": ["brand"]},
    {"filters": {"price": {"gte": 50}, "brand": {"not": "b1"}}},
    {"filters": {"size": [0, 1]}},
]


@pytest.fixture(params=["faiss", "redis"])
def built(request, tmp_path):
    """A data folder, its settings, and the variables that say the same."""
    url = request.getfixturevalue("redis_server").url if request.param == "redis" else ""
    settings = Settings(retrieval=request.param, redis_url=url, utility=UTILITY, defaults=DEFAULTS)
    env = {
        "EVENRANK_RETRIEVAL": request.param,
        "EVENRANK_REDIS_URL": url,
        "EVENRANK_SEARCH_TIMEOUT_MS": "5000",
        "EVENRANK_UTILITY": json.dumps(UTILITY),
        "EVENRANK_DEFAULTS": json.dumps(DEFAULTS),
    }
    if not url:
        del env["EVENRANK_SEARCH_TIMEOUT_MS"]
    FRAME.write_parquet(tmp_path / "catalog.parquet")
    build(CatalogFile(tmp_path / "catalog.parquet"), tmp_path / "data", settings)
    return tmp_path / "data", settings, env


def send(service, method, *items):
    body, headers = json.dumps({"items": items}), {"Content-Type": "application/json"}
    return service.http.request(method, "/items", content=body, headers=headers)


def after_restarts(data, settings):
    """Engines as a restart gives them, before and after a fold."""
    for folding in (False, True)[: 2 if settings.retrieval == "faiss" else 1]:
        if folding:
            fold(data, settings, DataFolder(data).current().snapshot)
        with opened(data, settings) as (engine, _):
            yield engine


def test_odd_values_and_attributes_that_no_item_holds(built):
    data, settings, env = built
    twin = {"id": "odd", "embedding": FRAME["embedding"][0].to_list(), "skin_tone": "darkest"}

    def others_are_served():
        for options in REQUESTS:
            answer = service.related("i0", k=10, **options)
            scores = {item["id"]: item["score"] for item in answer["items"]}
            assert len(scores) == 10 and None not in scores.values() and not answer["degraded"]
            if options.get("policy") != "utility" and "filters" not in options:
                assert len({item["skin_tone"] for item in answer["items"]} - {None}) >= 3

    with Service(data, env=env) as service:
        for value in ODD_VALUES:
            attributes = dict.fromkeys(["brand", "size", "price", "topic", "title", *ODD_NAMES], value)
            assert send(service, "PUT", twin | {"attributes": attributes}).status_code == 200
            others_are_served()
            assert service.ids("odd", k=10, exclude_same=["brand"])
            assert service.http.get("/items/odd").json()["attributes"] == attributes
        for attributes in (
            {"title": "\ud800"},
            {"\ud800": 1},
            {"title": "x" * 1_000_000},
            {"Brand": "a", "brand": "b"},
            {"created_at": ["2027-01-04"]},
            {f"new{n}": 1 for n in range(250)},
        ):
            assert send(service, "PUT", twin | {"attributes": attributes}).status_code == 422

        # From here on, no item has a `size` or a `sale`, and the store's journal has no value of `sale` either.
        assert send(service, "PUT", twin | {"attributes": {"sale": 0.3, "brand": ["a", "b"]}}).is_success
        assert service.http.delete("/items/odd").is_success
        others_are_served()
        assert send(
            service, "PATCH", *({"id": one, "attributes": {"size": None}} for one in FRAME["id"])
        ).is_success

    for engine in after_restarts(data, settings):
        for name in ("size", "sale"):
            assert engine.related(Query(item_id="i0", filters={name: {"gt": -1}}), 0.0).ids == []
        assert len(engine.related(Query(item_id="i0", max_per={"brand": 3, "sale": 1}), 0.0).ids) == 20
