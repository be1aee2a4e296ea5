"""Redis as people run it: with replicas, ACLs, Sentinel, limits on memory and other persistence."""

import asyncio
import select
import signal
import socket
import socketserver
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from types import SimpleNamespace

import pytest

from evenrank.catalog.keys import keys_of
from evenrank.engine.exposure import Exposure
from evenrank.engine.recorder import Recorder
from evenrank.engine.settings import Settings
from evenrank.engine.shared_counts import SharedCounts, squash_counts, stored_counts
from evenrank.engine.store_access import StoreAccess
from evenrank.errors import InputError, Unavailable
from evenrank.storage.contract import COUNTS, read_all
from evenrank.storage.open_store import open_store
from evenrank.storage.redis import checks
from evenrank.storage.redis.nodes import RECOUNT_SECONDS
from tests.running import Process, Redis, eventually, free_port, program
from tests.storage.test_store_contract import event, stored


def opened(url, **settings):
    return closing(open_store(None, Settings(redis_url=url, **settings)))


def url_of_user(server, *rules):
    server.client.execute_command("ACL", "SETUSER", "app", "on", ">a/b", "~evenrank:*", "+@all", *rules)
    return f"redis://app:a%2Fb@127.0.0.1:{server.port}"


@pytest.fixture
def add_replica(redis_server, tmp_path):
    with ExitStack() as stack:

        def add():
            redis_server.client.config_set("repl-diskless-sync-delay", 0)
            replica = stack.enter_context(Redis(tmp_path, "--replicaof", "127.0.0.1", redis_server.port))
            eventually(lambda: replica.client.info("replication")["master_link_status"] == "up")
            return replica

        yield add


@contextmanager
def one_address(port):
    """A proxy whose new connections go to its `port`, while the open ones stay, as behind a DNS name."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", proxy.port)) as server, suppress(OSError):
                other = {self.request: server, server: self.request}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.port, proxy.url, proxy.daemon_threads = (
            port,
            f"redis://127.0.0.1:{proxy.server_address[1]}",
            True,
        )
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def test_writes_go_on_after_a_failover_behind_one_address(redis_server, add_replica):
    replica = add_replica()
    with one_address(redis_server.port) as proxy, opened(proxy.url, write_timeout_ms=10_000) as store:
        store.add_events([event(1)])
        redis_server.client.execute_command("FAILOVER")
        eventually(lambda: redis_server.client.info("replication")["master_failover_state"] == "no-failover")
        proxy.port = replica.port
        assert store.add_events([event(1), event(2)]) == [False, True]
        assert stored(store.events()) == [event(1), event(2)]
    with pytest.raises(InputError, match="names a replica"):
        opened(redis_server.url)


@pytest.mark.parametrize("rules", [[], ["-@dangerous"]], ids=["all commands", "no ROLE"])
def test_a_write_waits_for_a_live_replica_but_not_for_a_dead_one(redis_server, add_replica, rules):
    redis_server.client.config_set("appendonly", "no")
    url = url_of_user(redis_server, *rules)
    with pytest.raises(InputError, match="no append-only file and has no replica"):
        opened(url)
    replica = add_replica()
    with opened(url, write_timeout_ms=5_000) as store:
        store.add_events([event(1)])
        assert replica.client.keys("*:events:*")
        replica.process.send_signal(signal.SIGSTOP)
        store.nodes.timeout = 2 * RECOUNT_SECONDS
        try:
            for _ in range(2):  # a repeat finds the event stored, but it is no safer
                with pytest.raises(Unavailable):
                    store.add_events([event(2)])
        finally:
            replica.kill()
        store.nodes.timeout = 5
        assert store.add_events([event(3)]) == [True]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("appendonly", "no", "no append-only file"),
        ("appendfsync", "no", "appendfsync no"),
        ("no-appendfsync-on-rewrite", "yes", "no-appendfsync-on-rewrite yes"),
    ],
)
def test_a_redis_that_can_lose_writes_needs_the_loss_accepted(redis_server, name, value, cause):
    redis_server.client.config_set(name, value)
    with pytest.raises(InputError, match=f"{cause}.*EVENRANK_REDIS_ACCEPT_LOSS"):
        opened(redis_server.url)
    with opened(redis_server.url, redis_accept_loss=True) as store:
        assert store.add_events([event(1)]) == [True]


def test_appendfsync_no_is_named_where_config_is_withheld(redis_server):
    redis_server.client.config_set("appendfsync", "no")
    with pytest.raises(Unavailable, match="appendfsync no"):
        opened(url_of_user(redis_server, "-config"), write_timeout_ms=600)


def test_a_hosted_server_needs_no_info_or_config_and_may_evict_volatile_keys(redis_server):
    redis_server.client.config_set("maxmemory-policy", "volatile-lru")
    for url in (redis_server.url, url_of_user(redis_server, "-@dangerous")):
        with opened(url, retrieval="redis") as store:
            assert store.add_events([event(url, "hide")]) == [True]
            store.expire(0)
    assert {redis_server.client.ttl(key) for key in redis_server.client.scan_iter()} == {-1}
    redis_server.client.config_set("maxmemory-policy", "allkeys-lru")
    for url in (redis_server.url, url_of_user(redis_server, "-info")):
        with pytest.raises(InputError, match="may evict"):
            opened(url)


def test_a_full_redis_starts_erases_and_expires(redis_server):
    with opened(redis_server.url) as store:
        store.add_events(
            [event(1), event(2, user="old", ts=1.0), event(3, user="old"), event(4, user="stays")]
        )
    redis_server.client.config_set("maxmemory", 1)
    with opened(redis_server.url) as store:
        with pytest.raises(Unavailable, match="maxmemory"):
            store.add_events([event(5)])
        store.erase("u", 200.0)
        store.expire(50.0)
        assert stored(store.events()) == [event(3, user="old"), event(4, user="stays")]
        assert [len(state.saves) for state in store.users(["u", "old"])] == [0, 1]


@pytest.mark.parametrize(
    "password", ["SECRET/x", "x/SECRET", "1/SECRET", "SECRET#x", "1?SECRET=x", "[SECRET]"]
)
def test_no_part_of_a_password_is_in_an_error(redis_server, password):
    with pytest.raises(InputError, match="percent-encode") as refusal:
        opened(f"redis://127.0.0.1:{password}@127.0.0.1:{redis_server.port}")
    assert "SECRET" not in str(refusal.value) and refusal.value.__cause__ is None


def test_a_password_may_hold_an_at_sign(redis_server):
    redis_server.client.config_set("requirepass", "a@b")
    for url in (f"redis://:a@b@127.0.0.1:{redis_server.port}/0", f"{redis_server.url}/0?password=a@b"):
        with opened(url) as store:
            store.verify()


def test_a_sentinel_address_is_refused_with_the_remedy(tmp_path):
    port = free_port()

    class Sentinel(Process):
        def ready(self):
            return "Sentinel ID" in self.output()

    (config := tmp_path / "sentinel.conf").write_text(f"bind 127.0.0.1\nport {port}\ndir {tmp_path}\n")
    with (
        Sentinel([program("redis-server"), config, "--sentinel"]),
        pytest.raises(InputError, match="Sentinel"),
    ):
        opened(f"redis://127.0.0.1:{port}")


def test_only_a_catalog_in_redis_needs_the_vector_sets_of_8_4(redis_server):
    url = url_of_user(redis_server, "-vrange")
    with opened(url), pytest.raises(InputError, match="refuses VRANGE"):
        opened(url, retrieval="redis")
    with pytest.raises(InputError, match=r"8\.4 or newer, and this is Redis 8\.2"):
        checks.check_vector_sets((8, 2), True)


def test_counts_from_an_outage_reach_every_worker_once(redis_server):
    now, keys = time.time(), keys_of("ab")

    async def scenario(store, access, counts):
        recorder = Recorder(access, counts, SimpleNamespace())

        async def count(times):
            for _ in range(times):
                counts.count("", keys, now)
                await recorder.write_counts(now)

        await count(1)
        # The write takes effect, but is not acknowledged: WAITAOF never returns.
        redis_server.client.config_set("appendfsync", "no")
        store.nodes.timeout = 0.1
        await count(3)
        assert recorder.failing and len(store.read(COUNTS)) == 2
        redis_server.client.config_set("appendfsync", "always")
        store.nodes.timeout = 5
        other.take_in(read_all(store, COUNTS))
        await count(1)
        counts.count("", keys, now)  # and one is still unsent when the journal is summed up
        squash_counts(store, 168)
        counts.take_in(read_all(store, COUNTS))
        await count(1)
        assert not recorder.failing

    other, counts = SharedCounts(Exposure(168)), SharedCounts(Exposure(168))
    with (
        opened(url_of_user(redis_server, "-config")) as store,
        closing(StoreAccess(store, Settings())) as access,
    ):
        asyncio.run(scenario(store, access, counts))
        for worker in (counts, other, stored_counts(store, 168)):
            worker.take_in(read_all(store, COUNTS, worker.position))
            assert worker.exposure.shown("", keys, now)[0].tolist() == [7, 7]
