"""The protocol on a real event loop in this process, where what it keeps and accepts can be seen."""

import asyncio
import gc
import socket
import struct

import pytest
import uvicorn
import uvloop
from uvicorn.server import ServerState

from service.http.app import create_app
from service.http.list_queue import ListQueue
from service.http.protocol import ListProtocol
from service.http.worker import Worker
from service.settings import Settings

HOST = b"HTTP/1.1\r\nHost: localhost\r\n"
PROBE = b"GET /healthz %b\r\n" % HOST
LIST = (
    b'POST /related-items %bContent-Type: application/json\r\nContent-Length: 19\r\n\r\n{"item_id":"00001"}'
    % HOST
)


@pytest.fixture
def callers(data, tmp_path, monkeypatch):
    """Sends each request on a connection of its own. The event loop itself accepts only the first."""
    worker = Worker(data, Settings(), tmp_path, simulation=False)
    listener, config = (
        socket.create_server(("127.0.0.1", 0)),
        uvicorn.Config(create_app(worker), log_config=None),
    )
    monkeypatch.setattr(ListProtocol, "gate", config.app, raising=False)
    monkeypatch.setattr(ListProtocol, "listener", listener, raising=False)

    async def call(requests):
        streams = [await asyncio.open_connection(*listener.getsockname()) for _ in requests]
        first, state = listener.accept()[0], ServerState()
        listener.setblocking(False)
        await asyncio.get_running_loop().connect_accepted_socket(
            lambda: ListProtocol(config, state, {}), first
        )
        for request, (_, writer) in zip(requests, streams, strict=True):
            writer.write(request)
        heads = [await reader.readuntil(b"\r\n\r\n") for reader, _ in streams]
        for number, (_, writer) in enumerate(streams):  # every other one ends with a reset
            linger = struct.pack("ii", number % 2, 0)
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            writer.close()
        while state.connections:
            await asyncio.sleep(0.01)
        return heads, sum(type(one) is ListProtocol for one in gc.get_objects())

    gc.collect()
    gc.disable()
    yield lambda requests: uvloop.run(asyncio.wait_for(call(requests), 60))
    gc.enable()
    listener.close()
    worker.store.close()


def test_waiting_callers_are_all_accepted_and_nothing_of_them_is_kept(callers):
    heads, kept = callers([LIST, LIST, PROBE, PROBE] * 10)
    assert {head[:12] for head in heads} == {b"HTTP/1.1 200"} and kept == 0


def test_a_refusal_closes_the_connection_only_when_asked(callers, monkeypatch):
    monkeypatch.setattr(ListQueue, "full", True)
    heads, _ = callers([LIST, LIST.replace(HOST, HOST + b"Connection: close\r\n")])
    assert [(head[9:12], b"connection: close" in head) for head in heads] == [(b"503", False), (b"503", True)]
