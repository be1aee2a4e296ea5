"""The limits of docs/limits.md on a real service, whose memory is capped and whose processor time is counted."""

import json
import os
import resource
import shutil
import signal
import socket
import sys
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from tests.running import Service, eventually, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can cap another process's memory")
JSON = {"Content-Type": "application/json"}
MB = 2**20
BATCHES = {
    ("POST", "/events"): "events",
    ("PUT", "/items"): "items",
    ("PATCH", "/items"): "items",
    ("POST", "/rerank"): "candidates",
    ("POST", "/catalog/lookup"): "ids",
}
DIMENSIONS = 1_000


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A catalog of long vectors, served with the simulation's routes too."""
    folder = tmp_path_factory.mktemp("wide")
    run("generate", "--items", 50, "--dim", DIMENSIONS, "--out", folder / "catalog.parquet")
    run("build", folder / "catalog.parquet", "--data", folder / "data")
    with Service(folder / "data", "--simulation", env={"EVENRANK_WRITE_TIMEOUT_MS": "120000"}) as service:
        service.http.timeout = 120
        yield service


@contextmanager
def capped(service, memory, cpu_seconds):
    """The service may grow by `memory` bytes. Past that, it fails the request or aborts."""
    process = psutil.Process(service.process.pid)
    before, started = process.rlimit(resource.RLIMIT_AS), sum(process.cpu_times()[:2])
    process.rlimit(resource.RLIMIT_AS, (process.memory_info().vms + memory, before[1]))
    yield
    assert sum(process.cpu_times()[:2]) - started < cpu_seconds
    process.rlimit(resource.RLIMIT_AS, before)
    assert service.ids("00001")


def listed(name, entries):
    return b'{"%b":[%b]}' % (name.encode(), b",".join(entries))


def bad_bodies(name, size):
    """Each is about `size` bytes long."""
    fields = b"{%b}" % b",".join(b'"%07d":0' % number for number in range(size // 12))
    zeros = b"[%b0]" % (b"0," * 500)
    yield listed(name, [b"[0]"] * (size // 4))
    yield listed(name, [b'{"embedding":%b}' % zeros] * (size // 1_020))
    yield listed(name, [b'{"id":1,"embedding":[%b0]}' % (b"0," * (size // 2))])
    yield listed(name, [b'{"id":"\\ud83d\\ude00%b"}' % (b"a" * size)])
    yield listed(name, [fields])
    yield fields
    yield b"[" * size


def test_every_route_refuses_a_bad_body_cheaply(wide):
    paths = wide.http.get("/openapi.json").json()["paths"]
    routes = {
        (verb.upper(), path) for path in paths for verb in paths[path] if "requestBody" in paths[path][verb]
    }
    assert routes > {*BATCHES, ("POST", "/related-items"), ("PUT", "/simulation/stage")}
    for method, path in sorted(routes):
        # 30 MB is the most that refusing a body of up to 3 MB may take.
        size, memory = (MB - 10_000, 30 * MB) if path == "/related-items" else (4 * MB, 40 * MB)
        for body in bad_bodies(BATCHES.get((method, path), "exclude"), size):
            with capped(wide, memory, cpu_seconds=1):
                answer = wide.http.request(method, path, content=body, headers=JSON)
            assert answer.status_code in (413, 422) and len(answer.content) < 10_000, (path, body[:50])


@pytest.mark.parametrize(
    ("entry", "count", "status", "named"),
    [
        (b"[0]", 16_000_000, 422, "at most 10000"),
        (b'{"id":1,"embedding":[%b1]}' % (b"1," * 3_000), 10_000, 413, "numbers"),
        (b'{"id":1,"attributes":{"a":[%b1]}}' % (b"1," * 3_000), 10_000, 413, "list members"),
        (b'{"id":1,"attributes":{"a":"\\ud83d\\ude00%b"}}' % (b"a" * 6_000), 10_000, 413, "text"),
    ],
    ids=["entries", "numbers", "values", "text"],
)
def test_a_full_body_past_a_limit_is_refused_unparsed(wide, entry, count, status, named):
    body = b'{"items":[%b%b]}' % ((entry + b",") * (count - 1), entry)
    with capped(wide, 3 * len(body), cpu_seconds=2):
        answer = wide.http.patch("/items", content=body, headers=JSON)
    assert answer.status_code == status and named in answer.text


def test_a_mistake_late_in_a_large_batch_is_named(wide):
    candidates = [{"id": number, "score": 1} for number in range(5_000)]
    candidates[4_321]["x" * 50_000] = 1
    (problem,) = wide.http.post("/rerank", json={"candidates": candidates}).json()["detail"]
    assert problem["loc"] == ["body", "candidates", 4_321, "x" * 256]


def test_a_patch_of_too_many_fields_is_refused(wide):
    attributes = {f"a{number}": 1 for number in range(90)}
    items = [{"id": f"{number:0512}", "attributes": attributes} for number in range(1_000)]
    with capped(wide, 40 * MB, cpu_seconds=2):
        answer = wide.http.patch("/items", json={"items": items})
    assert answer.status_code == 413 and "250,000 fields" in answer.text


def test_a_huge_head_is_refused(wide):
    for head in (b"GET /" + b"a" * 20 * MB, b"GET / HTTP/1.1\r\n" + b"a: b\r\n" * 3 * MB):
        with (
            capped(wide, 10 * MB, cpu_seconds=1),
            socket.create_connection(("127.0.0.1", wide.port), 20) as one,
        ):
            one.sendall(head)
            assert one.recv(1_000).startswith(b"HTTP/1.1 431")


def test_the_largest_batches_take_under_a_gigabyte_in_all(wide):
    def accepted(method, path, body):
        room = 10**9 - psutil.Process(wide.process.pid).memory_info().rss
        with capped(wide, room, cpu_seconds=30):
            return wide.http.request(method, path, content=body, headers=JSON).raise_for_status().json()

    vector = json.dumps([0.5] * DIMENSIONS).encode()
    candidate = b'{"id":%%d,"score":1,"embedding":%b}' % vector.replace(b"]", b"," + vector[1:])
    body = listed("candidates", (candidate % number for number in range(5_000)))
    assert len(accepted("POST", "/rerank", body[:-1] + b',"content_diversity":0.5}')["items"]) == 20
    body = listed("items", (b'{"id":%d,"embedding":%b}' % (number, vector) for number in range(10_000)))
    assert accepted("PUT", "/items", body) == {"changed": 10_000}


def test_unfinished_connections_stop_no_write_and_are_closed(data):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 10_000), most_files))
    service = Service(data)
    service._command[:0] = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh"]
    head = b"POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n"
    with service, ExitStack() as stack, capped(service, 100 * MB, cpu_seconds=5):
        callers = []
        for number in range(1_100):
            callers.append(stack.enter_context(socket.create_connection(("127.0.0.1", service.port), 20)))
            callers[-1].sendall((b"", head[:30], head + b"{")[number % 3])
        event = {"event_id": 1, "type": "click", "user_id": "u", "item_id": "00001"}
        assert service.http.post("/events", json={"events": [event]}).json()["accepted"] == 1
        for caller in callers:
            with suppress(ConnectionResetError):
                assert caller.recv(1) == b""
    assert '"error"' not in service.output()


def test_a_stalled_worker_hides_no_death_and_metrics_outlast_a_cleaned_temporary_folder(data, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    with Service(data, "--workers", 2, env={"TMPDIR": str(temporary)}) as service:

        def workers():
            children = psutil.Process(service.process.pid).children()
            return {
                one.pid for one in children if one.status() != "zombie" and "spawn_main" in str(one.cmdline())
            }

        service.http.headers["Connection"] = "close"
        eventually(lambda: service.output().count('"ready"') == 2, 120)
        assert all(service.ids("00001") for _ in range(10))
        shutil.rmtree(temporary)
        counted = 'evenrank_lists_total{policy="inclusive"} 10.0'
        eventually(lambda: counted in service.http.get("/metrics").raise_for_status().text)

        first = workers()
        for pid in first:
            os.kill(pid, signal.SIGSTOP)
        with pytest.raises(TimeoutError), socket.create_connection(("127.0.0.1", service.port), 1) as one:
            one.recv(1)  # for a second, in which the supervisor starts to wait for them
        for replaced, pid in enumerate(sorted(first, reverse=True), 1):
            os.kill(pid, signal.SIGKILL)
            eventually(lambda replaced=replaced: len(workers() - first) == replaced, 10)
        assert counted in service.http.get("/metrics").text
