"""Usage: python -m tests.released.record EVENRANK VERSION. Saves what a released `evenrank` command stores.

Run it once for each release. It writes an archive for each kind of store, with the data folder, Redis's dump,
the two catalog files, and what the release itself answered.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from tests import running
from tests.catalogs import clustered
from tests.running import Redis, Service, eventually, run

KINDS = ("sqlite", "redis-store", "redis-catalog")
SETTINGS = """
[[experiments]]
name = "paused"
variants = [{ name = "control", policy = "utility" }, { name = "treatment" }]
"""
USERS = [f"u{number}" for number in range(20)]


def variables(kind, folder, redis):
    env = {"EVENRANK_CONFIG": str(folder / "settings.toml")}
    if kind != "sqlite":
        env["EVENRANK_REDIS_URL"] = redis.url
    if kind == "redis-catalog":
        env["EVENRANK_RETRIEVAL"] = "redis"
    return env


def answers(service, item_ids):
    """What a service says of everything stored, apart from the log."""
    items = {item_id: service.http.get(f"/items/{item_id}") for item_id in item_ids}
    ready = service.http.get("/readyz").json()
    whole = {"k": 200, "policy": "utility", "preview": True}
    return {
        "ready": {name: ready[name] for name in ("items", "model", "degraded")},
        "items": {item_id: one.json() if one.is_success else None for item_id, one in items.items()},
        "listed": {user: sorted(service.ids("i0", user_id=user, **whole)) for user in USERS},
        "similarity": {
            item["id"]: round(item["explain"]["similarity"], 4)
            for item in service.related("i0", explain=True, **whole)["items"]
        },
        "variant": service.related("i0", user_id="u1", preview=True)["variant"],
    }


def send_traffic(service):
    random, events = np.random.default_rng(0), []
    for at in range(400):
        user = USERS[at % len(USERS)]
        answer = service.related(f"i{random.integers(20, 120)}", user_id=user, k=10)
        for item in answer["items"]:
            liked = int(item["id"][1:]) % 4 == 0
            for kind, chance in (("click", 0.5 if liked else 0.05), ("save", 0.3 if liked else 0.01)):
                if random.random() < chance:
                    ids = {"user_id": user, "item_id": item["id"], "request_id": answer["request_id"]}
                    events.append({"event_id": f"e{len(events)}", "type": kind, **ids})
    events += [
        {"event_id": "hide-1", "type": "hide", "user_id": "u1", "item_id": "i30"},
        {"event_id": "hide-2", "type": "hide", "user_id": "u1", "item_id": "i31"},
        {"event_id": "hide-3", "type": "hide", "user_id": "u2", "item_id": "i32"},
        {"event_id": "bought", "type": "purchase", "user_id": "u3", "item_id": "i33", "value": 59.9},
    ]
    service.http.post("/events", json={"events": events}).raise_for_status()
    service.http.delete("/users/u19").raise_for_status()


def change_items(service):
    def send(method, *items):
        service.http.request(method, "/items", json={"items": items}).raise_for_status()

    send("PATCH", {"id": "i2", "attributes": {"price": 5, "brand": None}})
    send("PATCH", {"id": "i3", "skin_tone": "darkest"}, {"id": "i4", "embedding": [1.0] * 8})
    send("PATCH", {"id": "i7", "skin_tone": None})
    send("PUT", {"id": "new", "embedding": [-1.0] * 8, "skin_tone": "lightest", "attributes": {"price": 7}})
    send("PUT", {"id": "i8", "embedding": [1.0, -1.0] * 4, "skin_tone": "darkest"})
    service.http.delete("/items/i5").raise_for_status()


def record(kind, folder):
    data, first = folder / "data", clustered(120, dimensions=8)
    first.write_parquet(folder / "first.parquet")
    first.with_columns(pl.col("price") + 100).write_parquet(folder / "second.parquet")
    (folder / "settings.toml").write_text(SETTINGS)
    with ExitStack() as stack:
        server = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis = stack.enter_context(Redis(server)) if kind != "sqlite" else None
        env = variables(kind, folder, redis)
        run("build", folder / "first.parquet", "--data", data, env=env)
        with Service(data, env=env) as service:
            overruled = [{"id": "i1", "attributes": {"price": 1}}, {"id": "i6", "skin_tone": "lightest"}]
            service.http.patch("/items", json={"items": overruled}).raise_for_status()
        run("build", folder / "second.parquet", "--data", data, "--prefer-file", env=env)
        with Service(data, env=env) as service:
            send_traffic(service)
            change_items(service)
        run("train", "--data", data, env=env)
        run("experiment", "stop", "paused", "--data", data, env=env)
        with Service(data, env=env) as service:
            eventually(lambda: service.http.get("/readyz").json()["model"])
            said = answers(service, [*first["id"], "new"])
        (folder / "answers.json").write_text(json.dumps(said))
        run("logs", "--data", data, "--out", folder / "log.parquet", env=env)
        if redis:
            redis.client.save()
            shutil.copy(server / "dump.rdb", folder)


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    running.EVENRANK, version = sys.argv[1:]
    for kind in KINDS:
        with (
            tempfile.TemporaryDirectory() as name,
            tarfile.open(Path(__file__).with_name(f"{version}-{kind}.tar.xz"), "w:xz") as archive,
        ):
            record(kind, Path(name))
            archive.add(name, ".", filter=without_owner)
