"""What `docker compose up` does before it serves: keys, and a catalog."""

import json
import shutil
import stat

import pytest

from tests.deploy.rehearsal import Stack
from tests.running import program


@pytest.fixture
def stack(tmp_path):
    with Stack(tmp_path) as stack:
        yield stack


def test_keys_are_made_once_and_never_logged(stack):
    log = stack.run("keys").stdout
    made = stack.keys()
    assert "show-keys" in log
    assert len(set(made.values())) == 2
    assert all(len(key) >= 43 and key not in log for key in made.values())
    assert stat.S_IMODE((stack.volume("keys") / "admin").stat().st_mode) == 0o600
    stack.run("keys")
    assert stack.keys() == made

    stack.configure(EVENRANK_READ_KEY="my%s`own`\\n")
    stack.run("keys")
    assert stack.keys() == made | {"EVENRANK_READ_KEY": "my%s`own`\\n"}


def test_a_mounted_catalog_is_built_when_it_changes_and_never_gives_way_to_the_demo(stack, built_synthetic):
    shop = stack.volume("shop")
    shutil.copy(built_synthetic / "catalog.parquet", shop / "my items.parquet")
    stack.start("redis")

    def up(**variables):
        stack.configure(**variables)
        return stack.run("catalog", check=False)

    def builds():
        return [
            build["items"]
            for build in json.loads((stack.volume("data") / "published.json").read_text())["releases"]
        ]

    mounted = {"CATALOG_DIR": str(shop), "CATALOG_FILE": "my items.parquet"}
    assert "set CATALOG_FILE" in up(CATALOG_DIR=str(shop)).stderr
    assert "no file absent.csv" in up(CATALOG_DIR=str(shop), CATALOG_FILE="absent.csv").stderr
    assert [up(**mounted).returncode, up(**mounted).returncode, up().returncode] == [0, 0, 0]
    assert builds() == [2000]

    (shop / "my items.parquet").write_text("cut short")
    assert up(**mounted).returncode == 1
    assert builds() == [2000]


def test_the_cluster_profile_forms_a_cluster_and_serves_from_it(stack):
    program("redis-cli")
    for node in range(1, 7):
        stack.start(f"node-{node}")
    assert "[OK] All 16384 slots covered" in stack.run("form-cluster").stdout
    assert stack.run("form-cluster").stdout == ""
    stack.run("keys")
    assert "5,000 items" in stack.run("cluster-catalog").stdout
    assert "stays" in stack.run("cluster-catalog").stdout
    stack.start("evenrank-cluster")
    answer = stack.client("evenrank-cluster").post("/related-items", json={"item_id": "00042"}).json()
    assert (len(answer["items"]), answer["degraded"]) == (20, False)
