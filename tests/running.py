"""Real processes for tests: the command, the service and Redis."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import pytest
import redis

EVENRANK = str(Path(sys.executable).with_name("evenrank"))


def run(*arguments, env=None, check=True, cwd=None):
    command = [EVENRANK, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd)
    assert not check or done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def call(*command, env=None, cwd=None):
    done = subprocess.run(list(map(str, command)), env=env, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=30):
    """The first true result of `check`, which may fail to connect meanwhile."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := check():
                return result
        except httpx.TransportError, redis.ConnectionError:
            pass
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.03)


def program(name):
    found = shutil.which(name, path=f"{Path(__file__).parents[1] / '.tools/bin'}:{os.environ['PATH']}")
    return found or pytest.skip(f"{name} is not installed")


class Process:
    def __init__(self, command, env=None, cwd=None):
        self._command, self._env, self._cwd = list(map(str, command)), os.environ | (env or {}), cwd
        self._output = tempfile.TemporaryFile("a+")  # noqa: SIM115

    def ready(self):
        raise NotImplementedError

    def start(self):
        self.process = subprocess.Popen(
            self._command,
            env=self._env,
            cwd=self._cwd,
            stdout=self._output,
            stderr=self._output,
            process_group=0,
        )
        try:
            eventually(lambda: self.process.poll() is not None or self.ready(), 180)
            assert self.process.poll() is None, self.output()
        except BaseException:
            self.kill()
            raise
        return self

    def output(self):
        self._output.seek(0)
        return self._output.read()

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(40)
        finally:
            self.kill()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


class Service(Process):
    def __init__(self, data, *flags, env=None, cwd=None):
        self.data, self.port = data, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=30, trust_env=False)
        super().__init__([EVENRANK, "serve", "--data", data, "--port", self.port, *flags], env, cwd)

    def ready(self):
        return self.http.get("/readyz").status_code == 200

    def related(self, item_id=None, **options):
        answer = self.http.post("/related-items", json={"item_id": item_id, **options})
        assert answer.status_code == 200, answer.text
        return answer.json()

    def ids(self, item_id=None, **options):
        return [item["id"] for item in self.related(item_id, **options)["items"]]


class Redis(Process):
    def __init__(self, folder, *flags):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url)
        durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        place = ["--bind", "127.0.0.1", "--port", self.port, "--dir", folder]
        super().__init__([program("redis-server"), *place, *durable, *flags])

    def ready(self):
        return self.client.ping()
