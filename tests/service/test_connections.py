"""The protocol on a real event loop in this process, where its deadline can be short and its state can be seen."""

import asyncio
import gc
import socket
import struct
from contextlib import suppress

import pytest
import uvicorn
import uvloop
from uvicorn.server import ServerState

from evenrank.service.http import protocol
from evenrank.service.http.protocol import MAX_HEAD_BYTES, MIN_BODY_BYTES, LimitedProtocol

DEADLINE = 0.3
GET = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"


def post(length, path=b"/"):
    return b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (path, length)


async def app(scope, receive, send):
    while scope["path"] != "/refused" and (await receive()).get("more_body"):
        pass
    await asyncio.sleep(3 * DEADLINE if scope["path"] == "/slow" else 0)
    await send({"type": "http.response.start", "status": 204})
    await asyncio.sleep(DEADLINE if scope["path"] == "/late-body" else 0)
    await send({"type": "http.response.body"})


class Server:
    def __init__(self, listener):
        self.listener, self.state = listener, ServerState()
        self.config = uvicorn.Config(app, log_config=None, ws="none", timeout_keep_alive=4 * DEADLINE)

    async def connect(self, callers=1):
        """The event loop itself accepts only the first of them."""
        streams = [await asyncio.open_connection(*self.listener.getsockname()) for _ in range(callers)]
        await asyncio.get_running_loop().connect_accepted_socket(
            lambda: LimitedProtocol(self.config, self.state, {}), self.listener.accept()[0]
        )
        return streams


@pytest.fixture
def serve(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        settings = {"listener": listener, "should_accept_more": lambda: True, "max_connections": 100}
        for name, value in (settings | {"_deadlines": {}}).items():
            monkeypatch.setattr(LimitedProtocol, name, value, raising=False)
        yield lambda scenario: uvloop.run(asyncio.wait_for(scenario(Server(listener)), 30))


async def status(reader):
    return int((await reader.readuntil(b"\r\n\r\n")).split()[1])


async def until_closed(reader, writer, start, repeated=b""):
    """Sends `start`, and then `repeated` again and again. Returns the statuses that came before the end."""
    received = b""
    writer.write(start)
    with suppress(ConnectionError):
        while not reader.at_eof():
            with suppress(TimeoutError):
                received += await asyncio.wait_for(reader.read(1000), DEADLINE / 10)
            if not writer.is_closing():
                writer.write(repeated)
    writer.close()
    return [int(answer[:3]) for answer in received.split(b"HTTP/1.1 ")[1:]]


def test_no_caller_holds_a_connection_without_finishing_its_requests(serve, monkeypatch):
    monkeypatch.setattr(protocol, "READ_SECONDS", DEADLINE)
    callers = [
        (b"", b"", []),
        (GET[:20], b"", []),
        (GET[:-2] + b"Name: ", b"a", []),
        (post(10**6), b" ", []),
        (post(10**6) + bytes(2 * MIN_BODY_BYTES), b"", []),
        (GET, b"\r\n", [204]),
        (GET + GET[:20], b"a", [204]),
        (post(10**12, b"/refused"), bytes(MIN_BODY_BYTES), [204]),
        (post(0, b"/slow") + GET[:20], b"", [204]),
    ]

    async def scenario(server):
        streams = await server.connect(len(callers))
        waits = (until_closed(*both, *caller[:2]) for both, caller in zip(streams, callers, strict=True))
        assert await asyncio.gather(*waits) == [caller[2] for caller in callers]

    serve(scenario)


def test_a_steady_upload_may_outlast_the_deadline_and_an_idle_connection_ends(serve, monkeypatch):
    monkeypatch.setattr(protocol, "READ_SECONDS", DEADLINE)

    async def scenario(server):
        (reader, writer), refused = await server.connect(2)
        refused[1].write(post(2, b"/refused"))
        writer.write(post(30 * MIN_BODY_BYTES))
        assert await status(refused[0]) == 204
        refused[1].write(b"{}")
        for _ in range(30):
            writer.write(bytes(MIN_BODY_BYTES))
            await asyncio.sleep(DEADLINE / 10)
        assert await until_closed(reader, writer, b"") == [204]
        assert await until_closed(*refused, b"") == []

    serve(scenario)


def test_the_limit_on_a_head_is_exact_and_covers_trailers(serve):
    def head(size):
        return (GET[:-2] + b"Name: ").ljust(size - 4, b"a") + b"\r\n\r\n"

    async def scenario(server):
        plain, chunked = await server.connect(2)
        plain[1].write(head(MAX_HEAD_BYTES))
        assert await status(plain[0]) == 204
        assert await until_closed(*plain, head(MAX_HEAD_BYTES + 1)) == [431]
        start = b"POST / HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n"
        assert await until_closed(*chunked, start + b"a: b\r\n" * MAX_HEAD_BYTES + b"\r\n") == []

    serve(scenario)


def test_the_head_of_an_answer_never_goes_out_without_its_body(serve):
    async def scenario(server):
        ((reader, writer),) = await server.connect()
        writer.write(post(0, b"/late-body"))
        assert await status(reader) == 204 and server.state.total_requests == 1
        last = b"HEAD / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
        assert await until_closed(reader, writer, last.replace(b"close", b"keep-alive") + last) == [204, 204]

    serve(scenario)


def test_pipelined_requests_are_read_no_faster_than_they_are_answered(serve):
    request = GET[:-2] + b"Name: %b\r\n\r\n" % (b"a" * 1000)

    async def scenario(server):
        ((reader, writer),) = await server.connect()
        (connection,), waiting = server.state.connections, []
        writer.write(request * 3_000)
        for _ in range(3_000):
            assert await status(reader) == 204
            waiting.append(len(connection.pipeline))
        writer.close()
        assert 0 < max(waiting) < 600

    serve(scenario)


def test_waiting_callers_are_all_accepted_and_nothing_of_them_is_kept(serve):
    async def scenario(server):
        streams = await server.connect(40)
        for number, (reader, writer) in enumerate(streams):
            writer.write(GET)
            assert await status(reader) == 204
            linger = struct.pack("ii", number % 2, 0)  # every other one ends with a reset
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            writer.close()
        while server.state.connections:
            await asyncio.sleep(0.01)
        return sum(type(one) is LimitedProtocol for one in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        assert serve(scenario) == 0
    finally:
        gc.enable()
