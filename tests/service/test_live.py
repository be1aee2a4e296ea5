"""Feedback and catalog changes through real services, on both stores."""

import shutil
import time

import numpy as np
import polars as pl
import pytest

from evenrank.catalog.data_folder import DataFolder
from tests.running import Redis, Service, eventually, run


@pytest.fixture(scope="module")
def catalog(built_synthetic):
    return pl.read_parquet(built_synthetic / "catalog.parquet")


def send(service, *events):
    names = ("event_id", "type", "user_id", "item_id", "request_id", "value")
    answer = service.http.post(
        "/events", json={"events": [dict(zip(names, event, strict=False)) for event in events]}
    )
    assert answer.status_code == 200, answer.text
    return answer.json()


def change(service, method, *items):
    return service.http.request(method, "/items", json={"items": items}).status_code


def log_of(data, env, *flags):
    run("logs", "--data", data, "--out", data / "log.parquet", *flags, env=env)
    return pl.read_parquet(data / "log.parquet")


def test_events_join_their_lists_and_the_rest_are_kept(data, store_env):
    with Service(data, env=store_env) as service:
        first = service.related("00001", user_id="u", k=3)
        second = service.related("00001", user_id="u", k=3, cursor=first["next_cursor"])
        service.related("00001", user_id="u", k=3, cursor=first["next_cursor"])
        service.related("00001")
        service.related("00001", user_id="u", preview=True)
        ids, request = [item["id"] for item in first["items"] + second["items"]], first["request_id"]
        events = [
            (1, "save", "u", ids[1], request),
            (2, "purchase", "u", ids[4], request, 19.5),
            (3, "impression", "u", ids[0], request),
            (4, "click", "u", "unknown item", "unknown list"),
            (5, "impression", "u", "not in the list", request),
        ]
        assert send(service, *events) == {"accepted": 5, "duplicates": 0}
        assert send(service, *events, (1, "hide", "u", ids[2], request)) == {"accepted": 0, "duplicates": 6}
        bad = [
            {"event_id": 9, "type": "save", "user_id": "u", "item_id": ids[5], "request_id": request},
            {"event_id": 10},
        ]
        assert service.http.post("/events", json={"events": bad}).status_code == 422
    log = log_of(data, store_env).sort("position")
    assert log.select("item_id", "position").rows() == list(zip(ids, range(1, 7), strict=True))
    assert log["skin_tone"].to_list() == [item["skin_tone"] for item in first["items"] + second["items"]]
    assert (log["save"].to_list(), log["value"].to_list()) == ([0, 1, 0, 0, 0, 0], [0, 0, 0, 0, 19.5, 0])
    assert (log["confirmed"].sum(), log["hide"].sum()) == (1, 0)
    assert sorted(pl.read_parquet(data / "log.unmatched.parquet")["event_id"]) == ["4", "5"]


def test_two_replicas_share_changes_hides_and_erasure(data, store_env, catalog, tmp_path):
    other_data = shutil.copytree(data, tmp_path / "other") if store_env else data
    with Service(data, env=store_env) as one, Service(other_data, env=store_env) as other:
        gone, hidden, *_ = one.ids("00001")
        twin = {
            "id": "a/b é",
            "embedding": catalog["embedding"][1].to_list(),
            "skin_tone": "Darkest",
            "attributes": {"price": 5},
        }
        assert change(one, "PUT", twin, twin | {"id": "bad", "embedding": [0] * 32}) == 422
        assert one.http.get("/items/a/b é").status_code == 404
        assert change(one, "PUT", twin) == 200 and one.ids("00001")[0] == "a/b é"
        assert change(other, "PATCH", {"id": "a/b é", "attributes": {"stock": 2}}, {"id": "nothing"}) == 404
        assert change(other, "PATCH", {"id": "a/b é", "attributes": {"colour": "red"}}) == 200
        assert other.http.get("/items/a%2Fb é").json()["attributes"] == {"price": 5, "colour": "red"}
        assert one.http.delete(f"/items/{gone}").status_code == 200 and gone not in one.ids("00001")
        eventually(lambda: gone not in other.ids("00001"), 5)

        send(one, (1, "hide", "u", hidden))
        for options in ({}, {"k": 200}, {"policy": "discovery"}, {"filters": {"price": {"gt": 0}}}):
            assert hidden not in other.ids("00001", user_id="u", **options)
        assert hidden in other.ids("00001", user_id="someone else")
        other.related("00002", user_id="u")
        assert one.http.delete("/users/u").status_code == 200
        send(other, (1, "hide", "u", hidden), (2, "save", "u", hidden))
    assert set(log_of(data, store_env)["user_id"]) == {"someone else"}
    assert not (data / "log.unmatched.parquet").exists()


def test_live_changes_outlast_folds_rebuilds_and_rollbacks(data, store_env, built_synthetic, catalog):
    folder, file = DataFolder(data), built_synthetic / "catalog.parquet"
    vectors = np.random.default_rng(0).normal(size=(250, 32)).tolist()

    def state():
        snapshot = folder.current().snapshot
        eventually(lambda: service.http.get("/readyz").json()["snapshot"] == snapshot)
        found = [service.http.get(f"/items/{one}") for one in ("00001", "00002", "00003", "new7")]
        return (
            found[0].status_code,
            found[1].json()["attributes"]["price"],
            found[2].json()["skin_tone"],
            found[3].status_code,
        )

    run("build", file, "--data", data, env=store_env)
    with Service(data, env=store_env) as service:
        built = folder.current()
        service.http.delete("/items/00001")
        change(
            service,
            "PATCH",
            {"id": "00002", "attributes": {"price": -1}},
            {"id": "00003", "skin_tone": "none"},
        )
        change(service, "PUT", *({"id": f"new{n}", "embedding": vector} for n, vector in enumerate(vectors)))
        before = service.ids("new7"), service.ids("00002")
        eventually(lambda: folder.current() != built, 90)
        assert state() == (404, -1, None, 200) and (service.ids("new7"), service.ids("00002")) == before
        with folder.lock("fold"):
            run("rollback", "catalog", "--data", data, env=store_env)
            assert len(folder.releases()) == 1 and state() == (404, -1, None, 200)
            said = run("build", file, "--data", data, env=store_env).stdout
            assert "added live, and stay: 250" in said and "deleted live and stay deleted: 1" in said
            assert state() == (404, -1, None, 200)
            said = run("build", file, "--data", data, "--prefer-file", env=store_env).stdout
            assert "replaced" not in said and state() == (404, -1, None, 200)  # the changes are newer
            flags = "--prefer-file", "--as-of", time.time()
            said = run("build", file, "--data", data, *flags, env=store_env).stdout
            assert "replaced by the file: 1\n" in said and "so are gone: 250" in said
            assert state() == (404, catalog["price"][2], None, 404)


def test_an_experiment_is_logged_by_period_and_stops_without_a_restart(data, tmp_path):
    (config := tmp_path / "settings.toml").write_text(
        '[[experiments]]\nname = "e"\n'
        'variants = [{name = "control", policy = "utility"}, {name = "b", policy = "discovery"}]'
    )
    users = [str(n) for n in range(12)]
    with Service(data) as service:
        for user in users:
            service.related("00001", user_id=user)
    with Service(data, "--config", config) as service:
        arms = {user: service.related("00001", user_id=user)["variant"] for user in users}
        run("experiment", "stop", "e", "--data", data, "--config", config)
        eventually(lambda: service.related("00001", user_id="0", preview=True)["variant"] is None)
        for user in users:
            service.related("00001", user_id=user)
    rows = log_of(data, {}, "--experiment", "e").select("period", "user_id", "variant").unique().rows()
    assert set(arms.values()) == {"control", "b"}
    assert set(rows) == {(period, *arm) for period in ("before", "during", "after") for arm in arms.items()}


def test_a_change_that_cannot_take_effect_is_refused_or_undone(data, redis_server):
    def patch(**attributes):
        return change(service, "PATCH", {"id": near, "attributes": attributes})

    with Service(data, env={"EVENRANK_DEFAULTS__MAX_PER": '{"brand": 9}'}) as service:
        near = service.ids("00001")[0]
        assert patch(brand=["a", "b"]) == 200
        assert patch(skin_tone="darkest") == patch(created_at="yesterday") == 422
        assert patch(price="0.50") == 200 and service.ids("00001", filters={"price": {"lt": 1}}) == [near]
        assert patch(pattern=["a", "b"]) == patch(pattern="a") == 200
        assert len(service.ids("00001", max_per={"pattern": 20})) == 20
        moving = run("migrate", "--data", data, env={"EVENRANK_REDIS_URL": redis_server.url}, check=False)
        assert "stop the service" in moving.stderr


def test_items_added_live_do_not_make_the_file_look_cut_short(tmp_path, catalog):
    catalog.head(3).write_parquet(file := tmp_path / "three.parquet")
    run("build", file, "--data", tmp_path)
    built = DataFolder(tmp_path).current()
    with Service(tmp_path) as service:
        change(service, "PUT", *catalog.slice(3, 250).select("id", "embedding").to_dicts())
        eventually(lambda: DataFolder(tmp_path).current() != built, 90)
    assert "added live, and stay: 250" in run("build", file, "--data", tmp_path).stdout
    refused = run(
        "build", file, "--data", tmp_path, env={"EVENRANK_UTILITY__BOOSTS": '{"rating": 1}'}, check=False
    )
    assert refused.returncode and "rating" in refused.stderr


def test_a_redis_that_can_evict_is_refused(data, tmp_path):
    with Redis(tmp_path, "--maxmemory-policy", "allkeys-lru") as server:
        done = run("serve", "--data", data, "--port", 0, env={"EVENRANK_REDIS_URL": server.url}, check=False)
    assert done.returncode and "maxmemory-policy noeviction" in done.stderr
