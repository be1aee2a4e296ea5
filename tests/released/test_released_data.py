"""What a release stored opens whole. `record.py` made the archives with that release's own command."""

import json
import shutil
import tarfile
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.released.record import answers, variables
from tests.running import Redis, Service, eventually, run

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def released(request, tmp_path):
    """The unpacked archive, and the variables that lead to its store."""
    kind = request.param.name.removesuffix(".tar.xz").partition("-")[2]
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path)
    with ExitStack() as stack:
        redis = None
        if kind != "sqlite":
            (server := tmp_path / "redis").mkdir()
            shutil.move(tmp_path / "dump.rdb", server)
            # With an append-only file, Redis would start from that and ignore the dump.
            redis = stack.enter_context(Redis(server, "--appendonly", "no"))
            redis.client.config_set("appendonly", "yes")
            eventually(lambda: not redis.client.info("persistence")["aof_rewrite_in_progress"])
        yield tmp_path, variables(kind, tmp_path, redis)


def test_everything_stored_is_still_there(released):
    folder, env = released
    data, then = folder / "data", json.loads((folder / "answers.json").read_text())
    with Service(data, env=env) as service:
        now = answers(service, list(then["items"]))
        repeat = {"event_id": "hide-1", "type": "hide", "user_id": "u1", "item_id": "i40"}
        assert service.http.post("/events", json={"events": [repeat]}).json()["duplicates"] == 1
        explained = service.related("i0", user_id="u3", explain=True, preview=True)["items"]

    for item_id, item in then.pop("items").items():
        found = now["items"][item_id]
        assert (found and {name: found[name] for name in item}) == item
    assert now["similarity"] == pytest.approx(then.pop("similarity"), abs=2e-4)
    assert {name: now[name] for name in then} == then

    # The recording holds what it was meant to: live changes, labels, hides and a model.
    items, listed = now["items"], now["listed"]
    assert [items[one]["attributes"]["price"] for one in ("i2", "new")] == [5, 7]
    assert items["i1"]["attributes"]["price"] > 100
    assert [items[one]["skin_tone"] for one in ("i3", "i6")] == ["darkest", "lightest"]
    assert items["i5"] is None
    assert set(listed["u0"]) - set(listed["u1"]) == {"i30", "i31"}
    saves = {item["id"]: item["explain"]["terms"]["save"] for item in explained}
    assert int(max(saves, key=saves.get)[1:]) % 4 == 0

    run("logs", "--data", data, "--out", folder / "now.parquet", env=env)
    for suffix in (".parquet", ".unmatched.parquet"):
        logged = pl.read_parquet(folder / f"log{suffix}")
        assert len(logged)
        again = pl.read_parquet(folder / f"now{suffix}", columns=logged.columns)
        assert_frame_equal(again, logged, check_row_order=False)


def test_its_builds_and_its_model_roll_back(released):
    folder, env = released
    data, first = folder / "data", pl.read_parquet(folder / "first.parquet")
    for what in ("catalog", "model"):
        run("rollback", what, "--data", data, env=env)
    with Service(data, env=env) as service:
        prices = [
            service.http.get(f"/items/{one}").json()["attributes"]["price"] for one in ("i0", "i1", "i2")
        ]
        assert prices == [first["price"][0], 1, 5]
        assert service.http.get("/readyz").json()["model"] is None
