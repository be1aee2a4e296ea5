"""A request gets the same answer however it travels."""

import json
import socket
import time
from http.client import parse_headers

import pytest

from tests.running import call, program


@pytest.fixture
def wire(service):
    with socket.create_connection(("127.0.0.1", service.port), 20) as one, one.makefile("rwb") as both_ways:
        one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield both_ways


def request(item_id, extra="", version="1.1", padding=0):
    body = json.dumps({"item_id": item_id}) + " " * padding
    head = (
        f"POST /related-items HTTP/{version}\r\nHost: localhost\r\nContent-Type: application/json\r\n{extra}"
    )
    if "chunked" in extra:
        return f"{head}\r\n{len(body):x}\r\n{body}\r\n0\r\n\r\n".encode()
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def send(wire, data):
    wire.write(data)
    wire.flush()


def answer(wire):
    status, headers = int(wire.readline().split()[1]), parse_headers(wire)
    return status, headers, json.loads(wire.read(int(headers.get("Content-Length", 0))) or "null")


def ids(wire):
    return [item["id"] for item in answer(wire)[2]["items"]]


@pytest.mark.parametrize(
    "way", [{"extra": "Transfer-Encoding: chunked\r\n"}, {"padding": 100_000}], ids=["chunked", "large"]
)
def test_a_chunked_or_large_body_gives_the_same_answer(wire, way):
    for item_id in ("00042", "nothing"):
        seen = []
        for options in ({}, way):
            send(wire, request(item_id, **options))
            status, headers, body = answer(wire)
            seen.append((status, sorted(headers), body.get("items") or body["detail"]))
        assert seen[0] == seen[1]


def test_pipelined_requests_are_answered_in_order(service, wire):
    probe = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
    for _ in range(2):
        send(wire, request("00001") + request("00002") + probe + request("nothing") + request("00003"))
        assert [ids(wire), ids(wire)] == [service.ids("00001"), service.ids("00002")]
        assert [answer(wire)[0], answer(wire)[0]] == [200, 404]
        assert ids(wire) == service.ids("00003")


def test_a_request_may_come_in_pieces(service, wire):
    whole = request("00001")
    for start in range(0, len(whole), 7):
        send(wire, whole[start : start + 7])
        time.sleep(0.002)
    assert ids(wire) == service.ids("00001")


def test_a_caller_who_waits_for_leave_gets_it(service, wire):
    head, gap, body = request("00001", "Expect: 100-continue\r\n").partition(b"\r\n\r\n")
    send(wire, head + gap)
    assert answer(wire)[0] == 100
    send(wire, body)
    assert ids(wire) == service.ids("00001")


@pytest.mark.parametrize(
    "way",
    [
        {"extra": "Connection: close\r\n"},
        {"extra": "Connection: close, Upgrade\r\nUpgrade: h2c\r\n"},
        {"version": "1.0"},
    ],
)
def test_the_connection_closes_when_asked(service, wire, way):
    send(wire, request("00001", **way))
    assert ids(wire) == service.ids("00001") and wire.read() == b""


def test_an_offer_of_http_2_is_passed_over(service, wire):
    offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
    head, gap, body = request("00001", offer).partition(b"\r\n\r\n")
    send(wire, head + gap)
    time.sleep(0.05)
    send(wire, body + request("00002", offer) + request("00003", offer + "Transfer-Encoding: chunked\r\n"))
    assert [ids(wire) for _ in range(3)] == [service.ids(f"0000{number}") for number in (1, 2, 3)]


@pytest.mark.parametrize(
    "flags", [[], ["-H", "Connection: close"], ["-H", "Transfer-Encoding: chunked"]], ids=str
)
def test_curl_may_offer_http_2(service, flags):
    curl = [program("curl"), "--silent", "--noproxy", "*", "--max-time", 20, "--http2", *flags]
    printed = call(*curl, f"{service.url}/related-items", "--json", '{"item_id": "00001"}')
    assert [item["id"] for item in json.loads(printed)["items"]] == service.ids("00001")


def test_a_length_may_have_leading_zeros(service, wire):
    send(wire, request("00001").replace(b"Length: ", b"Length: " + b"0" * 5_000))
    assert ids(wire) == service.ids("00001")


def test_a_body_that_is_cut_short_is_not_acted_on(service):
    body = b'{"items": [{"id": "00007", "attributes": {"price": -1}}]}'
    head = b"PATCH /items HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", service.port), 20) as one:
        one.sendall(head + b"Content-Length: 999\r\n\r\n" + body)
        assert service.ids("00001")  # by now, what was sent has been read
        one.shutdown(socket.SHUT_WR)
        assert one.recv(1) == b""
    assert service.http.patch("/items", json={"items": [{"id": "00007", "attributes": {"x": 1}}]}).is_success
    assert service.http.get("/items/00007").json()["attributes"]["price"] > 0


def test_a_body_may_follow_its_head_in_pieces_with_the_next_request_behind_it(service, wire):
    whole = request("00001")
    for part in (whole[:-20], whole[-20:-3], whole[-3:] + request("00002")):
        send(wire, part)
        time.sleep(0.02)
    assert [ids(wire), ids(wire)] == [service.ids("00001"), service.ids("00002")]


@pytest.mark.parametrize(
    "data",
    [
        b"hello\r\n\r\n",
        request("00001", "Content-Length: 3\r\n"),
        request("00001", "Content-Length: 3\r\nTransfer-Encoding: chunked\r\n"),
        request("00001", "No colon\r\n"),
        request("00001", "Host: localhost\r\n"),
        request("00001").replace(b"Host: localhost\r\n", b""),
        request("00001").replace(b"Length: ", b"Length: " + b"9" * 5_000),
    ],
    ids=lambda data: str(len(data)),
)
def test_what_is_not_http_is_refused(wire, data):
    send(wire, data)
    assert wire.read().startswith(b"HTTP/1.1 400")


def test_callers_who_hang_up_leave_no_trace(service):
    for cut in (None, -5) * 20:
        with socket.create_connection(("127.0.0.1", service.port)) as one:
            one.sendall(request("00001")[:cut])
    assert len(service.ids("00001")) == 20 and '"error"' not in service.output()
