"""Real processes, killed, paused and starved."""

import json
import random
import resource
import signal
import socket
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPResponse
from itertools import chain, count

import httpx
import pytest

from evenrank.engine.load_engine import opened
from evenrank.engine.settings import Settings
from evenrank.storage.open_store import open_store
from tests.running import Service, eventually


def events(number, size=5):
    return {
        "events": [
            {"event_id": f"{number}-{n}", "type": "save", "user_id": f"u{n}", "item_id": "x" * 200}
            for n in range(size)
        ]
    }


@contextmanager
def writing(service):
    """Writes in the background, retrying like a careful client. Yields the numbers that were acknowledged."""
    acknowledged, done = [], threading.Event()

    def until_acknowledged(method, path, body):
        while not done.is_set():
            try:
                if service.http.request(method, path, json=body).status_code == 200:
                    return True
            except httpx.TransportError:
                pass
            time.sleep(0.02)
        return False

    def write():
        for number in count():
            item = {"items": [{"id": f"{number % 2000:05}", "attributes": {f"n{number // 2000}": number}}]}
            if not (
                until_acknowledged("POST", "/events", events(number))
                and until_acknowledged("PATCH", "/items", item)
            ):
                return
            acknowledged.append(number)

    (thread := threading.Thread(target=write)).start()
    try:
        yield acknowledged
    finally:
        done.set()
        thread.join()


def assert_nothing_lost(data, url, acknowledged):
    with opened(data, Settings(redis_url=url)) as (engine, store):
        ids = [event.event_id for event in chain.from_iterable(store.events())]
        assert all(
            engine.catalog.item(f"{n % 2000:05}").attributes[f"n{n // 2000}"] == n for n in acknowledged
        )
    assert len(ids) == len(set(ids)) and len(ids) % 5 == 0
    assert set(ids) >= {f"{number}-{n}" for number in acknowledged for n in range(5)}


def kill_repeatedly(service, victim, times):
    draw = random.Random(0)
    with writing(service) as acknowledged:
        for _ in range(times):
            eventually(lambda before=len(acknowledged): len(acknowledged) > before + 2)  # noqa: B008
            time.sleep(draw.random() / 50)
            victim.kill()
            victim.start()
    return acknowledged


def test_killing_the_service_loses_no_acknowledged_write(data, store_env):
    with Service(data, env=store_env) as service:
        acknowledged = kill_repeatedly(service, service, 5)  # a restart takes seconds
    assert_nothing_lost(data, store_env.get("EVENRANK_REDIS_URL", ""), acknowledged)


def test_killing_redis_loses_no_acknowledged_write(data, redis_server):
    with Service(data, env={"EVENRANK_REDIS_URL": redis_server.url}) as service:
        acknowledged = kill_repeatedly(service, redis_server, 20)
    assert_nothing_lost(data, redis_server.url, acknowledged)


def test_lists_go_on_while_redis_is_paused(data, redis_server):
    env = {"EVENRANK_REDIS_URL": redis_server.url}
    with Service(data, env=env) as service:
        served = [service.related("00001", user_id="u")]
        redis_server.process.send_signal(signal.SIGSTOP)
        try:
            until = time.monotonic() + 10
            while time.monotonic() < until:
                served.append(service.related("00001", user_id="u"))
                time.sleep(0.01)
            refused = service.http.post("/events", json=events(0))
            assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
            assert service.http.delete("/items/00002").status_code == 503
            assert service.http.get("/readyz").json()["degraded"]
        finally:
            redis_server.process.send_signal(signal.SIGCONT)
        assert all(one["degraded"] and len(one["items"]) == 20 for one in served[1:])
        eventually(lambda: not service.related("00001", user_id="v")["degraded"])
        assert service.http.post("/events", json=events(0)).json()["accepted"] == 5
    with closing(open_store(data, Settings(redis_url=redis_server.url))) as store:
        logged = [one.request_id for one in chain.from_iterable(store.lists()) if one.user_id == "u"]
    assert sorted(logged) == sorted(one["request_id"] for one in served)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_disk_that_takes_no_more_gives_503_and_leaves_the_store_whole(data):
    with Service(data) as service:
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (400_000, resource.RLIM_INFINITY))
        statuses = [service.http.post("/events", json=events(n, 100)).status_code for n in range(30)]
        assert set(statuses) == {200, 503} and len(service.ids("00001", user_id="u1")) == 20
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        again = [service.http.post("/events", json=events(n, 100)).json()["duplicates"] for n in range(30)]
    assert again == [100 if status == 200 else 0 for status in statuses]


def test_a_full_redis_gives_503_and_leaves_the_store_whole(data, redis_server):
    with Service(data, env={"EVENRANK_REDIS_URL": redis_server.url}) as service:
        redis_server.client.config_set("maxmemory", redis_server.client.info()["used_memory"] + 500_000)
        statuses = [service.http.post("/events", json=events(n, 100)).status_code for n in range(30)]
        assert set(statuses) == {200, 503} and len(service.ids("00001", user_id="u1")) == 20
        redis_server.client.config_set("maxmemory", 0)
        again = [service.http.post("/events", json=events(n, 100)).json()["duplicates"] for n in range(30)]
    assert again == [100 if status == 200 else 0 for status in statuses]


def request_bytes(body, length=None):
    head = "POST /related-items HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    head += f"Content-Length: {length or len(body)}\r\n\r\n"
    return head.encode() + body


def test_past_capacity_it_sheds_load_and_recovers(data):
    with Service(data, env={"EVENRANK_MAX_WAIT_MS": "20"}) as service:
        sockets = [socket.create_connection(("127.0.0.1", service.port)) for _ in range(200)]
        for _ in sockets:  # a turn of the loop accepts at least one
            service.http.get("/healthz")
        for _ in range(3):  # it learns its capacity from the first burst, and then refuses unparsed
            service.process.send_signal(signal.SIGSTOP)
            for one in sockets:
                one.sendall(request_bytes(b'{"item_id": "00001", "k": 500}'))
            service.process.send_signal(signal.SIGCONT)
            answers = list(map(HTTPResponse, sockets))
            for answer in answers:
                answer.begin()
                assert set(json.load(answer)) & {"items", "detail"}
            assert {(one.status, one.getheader("Retry-After")) for one in answers} == {
                (200, None),
                (503, "1"),
            }
        for one in sockets:
            one.close()
        assert len(service.ids("00001")) == 20


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_finishes_the_request_in_hand_and_logs_it(data, workers):
    body = b'{"item_id": "00001", "user_id": "late"}'
    with (
        Service(data, "--workers", workers) as service,
        socket.create_connection(("127.0.0.1", service.port)) as slow,
    ):
        slow.sendall(request_bytes(body[:10], len(body)))
        eventually(lambda: service.output().count('"ready"') == workers)
        time.sleep(0.3)
        service.process.terminate()
        time.sleep(1)
        slow.sendall(body[10:])
        assert slow.recv(12) == b"HTTP/1.1 200"
        assert service.process.wait(30) == 0
    with closing(open_store(data, Settings())) as store:
        assert [one.user_id for one in chain.from_iterable(store.lists())] == ["late"]
