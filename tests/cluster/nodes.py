"""A real cluster on loopback, started by the script that `make cluster` runs."""

import os
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import redis

from evenrank.engine.settings import Settings
from tests.running import eventually, free_port, program

DEPLOY = Path(__file__).parents[2] / "deploy"


def free_ports(count):
    """The first of a run of ports that are free, as are those of the cluster bus, 10,000 higher."""
    while True:
        first = 10_000 + free_port() % 10_000
        with suppress(OSError):
            for port in range(first, first + count):
                for used in (port, port + 10_000):
                    socket.create_server(("127.0.0.1", used)).close()
            return first


class Cluster:
    def __init__(self, folder):
        self.folder, first = folder, free_ports(7)
        self.ports, self.spare_port = list(range(first, first + 6)), first + 6
        self.url = f"redis://127.0.0.1:{first}"
        self.env = {"EVENRANK_REDIS_URL": self.url, "EVENRANK_RETRIEVAL": "redis"}
        self.settings = Settings(redis_url=self.url, retrieval="redis")

    def script(self, action):
        path = f"{Path(program('redis-server')).parent}:{os.environ['PATH']}"
        env = os.environ | {"PORT": str(self.ports[0]), "PATH": path}
        done = subprocess.run(
            [DEPLOY / "cluster.sh", action, self.folder], env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def __enter__(self):
        try:
            self.script("start")
        except BaseException:
            self.script("destroy")
            raise
        return self

    def __exit__(self, *_):
        self.script("destroy")

    def node(self, port):
        return redis.Redis("127.0.0.1", port, retry=None, protocol=2)

    def primaries(self):
        return [port for port in self.ports if self.node(port).role()[0] == b"master"]

    def replica_of(self, primary):
        return int(self.node(primary).role()[2][0][1])

    def keys(self, pattern="*"):
        return {port: self.node(port).keys(pattern) for port in self.primaries()}

    def empty(self):
        for port in self.primaries():
            self.node(port).flushall()

    def pid(self, port):
        return int((self.folder / str(port) / "redis.pid").read_text())

    def kill(self, *ports):
        for port in ports:
            os.kill(self.pid(port), signal.SIGKILL)

    def mend(self):
        """Starts the nodes that are down, and waits until every node sees the whole cluster well."""
        self.script("start")

        def well(port):
            nodes = self.node(port).execute_command("CLUSTER NODES").values()
            return (
                sorted(node["flags"].removeprefix("myself,") for node in nodes)
                == ["master"] * 3 + ["slave"] * 3
            )

        eventually(lambda: all(map(well, self.ports)))
        self.script("start")

    @contextmanager
    def paused(self, *ports):
        for port in ports:
            os.kill(self.pid(port), signal.SIGSTOP)
        try:
            yield
        finally:
            for port in ports:
                os.kill(self.pid(port), signal.SIGCONT)
            self.mend()
