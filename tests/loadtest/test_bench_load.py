import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat

import numpy as np
import pytest

from evenrank.loadtest.bench.load import UNANSWERED, Load, answers, drive, encode


class Echo(BaseHTTPRequestHandler):
    """Answers /STATUS with that status and the request's body. /drop hangs up, and /stall waits first."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append(body)
        if self.path == "/drop":
            self.close_connection = True
            return
        if self.path == "/stall":
            time.sleep(0.5)
        self.send_response_only(200 if self.path == "/stall" else int(self.path[1:]))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def echo():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_each_answer_is_matched_to_its_request(echo):
    bodies = [*range(200), "long " * 100_000]
    assert answers(echo.server_port, (encode("/200", body) for body in bodies), connections=4) == bodies
    assert len(echo.seen) == len(bodies)


def test_errors_and_dropped_connections_are_counted(echo):
    paths = ["/200", "/503", "/drop", "/200", "/404"] * 10
    load = drive(echo.server_port, map(encode, paths), connections=3)
    assert load.statuses == [200, 503, UNANSWERED, 200, 404] * 10
    assert load.failures() == {503: 10, UNANSWERED: 10, 404: 10}
    with pytest.raises(RuntimeError, match="503: 10"):
        load.checked()


def test_a_stall_counts_against_every_request_that_it_held_up(echo):
    load = drive(echo.server_port, [encode("/stall"), *[encode("/200")] * 99], 0.4, rate=100, connections=1)
    assert load.due == pytest.approx(np.arange(40) / 100)
    assert load.statuses == [200] * 40
    assert (np.add(load.due, load.latencies) >= 0.5).all()
    assert load.rate() == 0  # every answer came after the end


def test_requests_that_were_never_sent_count_as_unanswered(echo):
    load = drive(echo.server_port, repeat(encode("/stall")), 0.1, rate=100, connections=1, patience=0.1)
    assert load.failures() == {UNANSWERED: 10}


def test_the_rate_counts_only_good_answers_in_time():
    load = Load(2.0, due=[0, 0.5, 1, 1.9], latencies=[0.1, 0.1, 0.1, 0.2], statuses=[200, 503, 200, 200])
    assert load.rate() == 1
    assert load.milliseconds(99) == 200
