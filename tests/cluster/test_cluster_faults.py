"""Nodes that die, hang and join, under a running service."""

import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import chain, count

import pytest
import redis

from evenrank.catalog.reading import CatalogFile
from evenrank.errors import Unavailable
from evenrank.jobs.build import build
from tests.cluster.nodes import DEPLOY
from tests.redis_store import open_redis
from tests.running import Process, Service, eventually, program
from tests.storage.test_store_contract import event

# Roomy, so that a busy test machine is not taken for a fault.
PATIENT = {
    "EVENRANK_READ_TIMEOUT_MS": "2000",
    "EVENRANK_WRITE_TIMEOUT_MS": "4000",
    "EVENRANK_MAX_WAIT_MS": "20000",
}


@contextmanager
def serving(cluster, catalog_file):
    build(CatalogFile(catalog_file), None, cluster.settings)
    with Service(cluster.folder / "absent", env=cluster.env | PATIENT) as service:
        yield service


class Traffic:
    """Lists, events and item changes, each sent from a thread of its own until the block ends."""

    def __init__(self, service):
        self.http, self.done, self.pool = service.http, threading.Event(), ThreadPoolExecutor(4)
        self.statuses, self.lists, self.events, self.prices = Counter(), [], set(), {}

    def _send(self, method, path, body):
        answer = self.http.request(method, path, json=body)
        self.statuses[path, answer.status_code] += 1
        return answer.json() if answer.status_code == 200 else None

    def _list(self, n):
        if answer := self._send(
            "POST", "/related-items", {"item_id": f"{n % 2000:05}", "user_id": f"u{n % 50}"}
        ):
            self.lists.append((answer["degraded"], len(answer["items"])))

    def _events(self, n):
        batch = [
            {"event_id": f"{n}/{at}", "type": "save", "user_id": f"u{at}", "item_id": "00001"}
            for at in range(8)
        ]
        if self._send("POST", "/events", {"events": batch}):
            self.events.update(one["event_id"] for one in batch)

    def _change(self, n):
        if self._send("PATCH", "/items", {"items": [{"id": f"{n % 2000:05}", "attributes": {"price": -n}}]}):
            self.prices[f"{n % 2000:05}"] = -n

    def _repeat(self, send):
        for n in count():
            if self.done.wait(0.02):
                return
            send(n)

    def __enter__(self):
        self.senders = [
            self.pool.submit(self._repeat, send)
            for send in (self._list, self._list, self._events, self._change)
        ]
        self.flows()
        return self

    def flows(self):
        """Waits for new writes of both kinds, and for full lists."""
        events, prices, lists = len(self.events), len(self.prices), len(self.lists)
        eventually(
            lambda: (
                len(self.events) > events + 40
                and len(self.prices) > prices + 5
                and self.lists[lists:][-20:] == [(False, 20)] * 20
            ),
            60,
        )

    def __exit__(self, *_):
        self.done.set()
        for sender in self.senders:
            sender.result()

    def check_nothing_lost(self, url):
        with closing(open_redis(url, 10)) as store:
            kept = Counter(one.event_id for one in chain.from_iterable(store.events()))
        assert self.events <= kept.keys() and set(kept.values()) == {1}
        for item_id, price in self.prices.items():
            assert self.http.get(f"/items/{item_id}").json()["attributes"]["price"] == price


def test_a_killed_primary_fails_no_list_and_loses_no_write(cluster, catalog_file):
    with serving(cluster, catalog_file) as service:
        victim = next(port for port, keys in cluster.keys("*{catalogs}*").items() if keys)
        survivor = next(port for port in cluster.primaries() if port != victim)
        try:
            with Traffic(service) as traffic:
                cluster.kill(victim)
                eventually(lambda: traffic.lists[-1][0])
                traffic.flows()
            assert {status for path, status in traffic.statuses if path == "/related-items"} == {200}
            assert {status for _, status in traffic.statuses} <= {200, 503}
            assert {length for _, length in traffic.lists} == {20}
            traffic.check_nothing_lost(f"redis://127.0.0.1:{survivor}")
        finally:
            cluster.mend()


def test_a_hanging_shard_gives_degraded_lists_from_the_others(cluster, catalog_file):
    with serving(cluster, catalog_file) as service:
        primary = cluster.primaries()[1]
        whole = service.ids(embedding=[1.0] * 32, policy="utility")
        with cluster.paused(primary, cluster.replica_of(primary)):
            answer = service.related(embedding=[1.0] * 32, policy="utility")
            ids = [item["id"] for item in answer["items"]]
            assert answer["degraded"] and len(ids) == 20
            reachable = [one for one in whole if service.http.get(f"/items/{one}").status_code == 200]
            assert 0 < len(reachable) < 20 and ids[: len(reachable)] == reachable
            lost = service.http.post(
                "/related-items", json={"item_id": next(one for one in whole if one not in reachable)}
            )
            assert (lost.status_code, lost.headers["Retry-After"]) == (503, "1")
        eventually(lambda: not service.related("00001")["degraded"])
        assert service.ids(embedding=[1.0] * 32, policy="utility") == whole


def test_a_write_waits_for_a_live_replica_but_not_for_a_dead_one(cluster):
    events = [event(n, user=f"u{n}") for n in range(40)]
    replica = cluster.replica_of(cluster.primaries()[0])
    with closing(open_redis(cluster.url, 0.5)) as store:
        with cluster.paused(replica):
            for _ in range(2):  # a repeat finds the events stored, but they are no safer
                with pytest.raises(Unavailable):
                    store.add_events(events)
        store.nodes.timeout = 2
        cluster.kill(replica)
        try:
            assert store.add_events([event(f"later{n}", user=f"u{n}") for n in range(40)]) == [True] * 40
        finally:
            cluster.mend()


class SpareNode(Process):
    def __init__(self, folder, port):
        self.client = redis.Redis("127.0.0.1", port, retry=None, protocol=2)
        configs = DEPLOY / "redis.conf", "--include", DEPLOY / "redis-cluster.conf"
        super().__init__(
            [program("redis-server"), *configs, "--bind", "127.0.0.1", "--port", port, "--dir", folder]
        )

    def ready(self):
        return self.client.ping()


def test_a_node_joins_and_slots_move_with_no_failed_request(own_cluster, catalog_file, tmp_path):
    cluster, port = own_cluster, own_cluster.spare_port
    first, second, _ = map(cluster.node, cluster.ports[:3])
    seed = f"127.0.0.1:{cluster.ports[0]}"

    def manage(*words):
        subprocess.run([program("redis-cli"), "--cluster", *map(str, words)], check=True, capture_output=True)

    def sets():
        return len(spare.client.keys("*:tone:*"))

    with serving(cluster, catalog_file) as service, SpareNode(tmp_path, port) as spare:
        with Traffic(service) as traffic:
            manage("add-node", f"127.0.0.1:{port}", seed)
            name = spare.client.execute_command("CLUSTER", "MYID").decode()
            eventually(
                lambda: all(len(cluster.node(one).cluster("nodes")) == 7 for one in [*cluster.ports, port])
            )
            eventually(lambda: spare.client.cluster("info")["cluster_state"] == "ok")

            # Whole slots in one step, as Redis 8.4 and later can.
            spare.client.execute_command("CLUSTER", "MIGRATION", "IMPORT", 5461, 8000)
            eventually(lambda: sets() == 5 and not second.keys("*:tone:0")[1:])
            traffic.flows()

            # Key by key, with traffic while a partition and some users are split between two nodes.
            for key in first.keys("*:tone:0")[0], first.keys("*:state:*")[0]:
                slot = first.execute_command("CLUSTER", "KEYSLOT", key)
                spare.client.execute_command(
                    "CLUSTER", "SETSLOT", slot, "IMPORTING", first.execute_command("CLUSTER", "MYID")
                )
                first.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", name)
                while keys := first.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 3):
                    first.migrate("127.0.0.1", port, keys, 0, 5000)
                    assert len(service.ids(embedding=[1.0] * 32)) == 20
                for node in spare.client, first:
                    node.execute_command("CLUSTER", "SETSLOT", slot, "NODE", name)
            traffic.flows()
        assert sets() == 10
        assert {status for _, status in traffic.statuses} == {200}, traffic.statuses
        traffic.check_nothing_lost(cluster.url)


def test_a_service_repairs_a_partition_that_lost_changes_and_outlasts_a_restart(cluster, catalog_file):
    with serving(cluster, catalog_file) as service:
        owners = {
            key: cluster.node(port) for port, keys in cluster.keys("*:catalog:*").items() for key in keys
        }
        before = {key: node.dump(key) for key, node in owners.items()}
        added = {"id": "new", "embedding": [1.0] * 32, "skin_tone": "darkest"}
        assert service.http.put("/items", json={"items": [added]}).status_code == 200
        assert service.http.delete("/items/00001").status_code == 200
        for key in sorted(
            owners, key=lambda key: key.endswith(b"items")
        ):  # as after promoting a stale replica; the hashes last
            owners[key].restore(key, 0, before[key], replace=True)

        def changed():
            answer = service.http.post("/related-items", json={"embedding": [1.0] * 32})
            whole = answer.status_code == 200 and not answer.json()["degraded"]
            gone = service.http.get("/items/00001").status_code == 404
            return whole and gone and answer.json()["items"][0]["id"] == "new"

        def degraded():
            return service.http.get("/readyz").json()["degraded"]

        eventually(changed)
        cluster.script("stop")
        try:
            assert service.http.post("/related-items", json={"embedding": [1.0] * 32}).status_code == 503
            eventually(degraded)
            for _ in range(10):  # over several of the worker's looks at the store
                time.sleep(0.1)
                assert degraded()
        finally:
            cluster.mend()
        eventually(changed)
        eventually(lambda: not degraded())
