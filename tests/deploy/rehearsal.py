"""Runs the services of docker-compose.yml without Docker.

Each becomes a local process with its own command and variables. Volumes become folders, and each
container's address becomes a port on loopback.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import httpx
import redis

from tests.running import Process, free_port, program

ROOT = Path(__file__).parents[2]


def compose(*profiles, **variables):
    flags = [f"--profile={profile}" for profile in profiles]
    command = [program("docker-compose"), "--env-file", os.devnull, *flags, "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=variables))


def instructions(stage):
    """What follows each keyword in a stage of the Dockerfile."""
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    found = defaultdict(list)
    for keyword, rest in re.findall(
        r"^([A-Z]+) (.*)", text.split(f" AS {stage}\n")[1].split("\nFROM ")[0], re.M
    ):
        found[keyword].append(rest)
    return found


class Container(Process):
    def __init__(self, command, env, cwd, ready):
        super().__init__(command, env, cwd)
        self.env, self.ready = env, ready


class Stack(ExitStack):
    def __init__(self, folder, **variables):
        super().__init__()
        self.folder, self.ports, self.running = folder, defaultdict(free_port), {}
        self.configure(**variables)

    def configure(self, **variables):
        self.model = compose("*", **variables)

    def volume(self, name):
        (self.folder / name).mkdir(exist_ok=True)
        return self.folder / name

    def url(self, name):
        return f"http://127.0.0.1:{self.ports[name]}"

    def keys(self):
        return dict(line.split("=") for line in self.run("keys", "show-keys").stdout.split())

    def client(self, name, key="read"):
        headers = {"Authorization": f"Bearer {(self.volume('keys') / key).read_text()}"}
        return self.enter_context(
            httpx.Client(base_url=self.url(name), headers=headers, timeout=30, trust_env=False)
        )

    def run(self, name, *arguments, check=True):
        command, env, cwd = self.local(name, arguments)
        done = subprocess.run(
            command, env=os.environ | env, cwd=cwd, capture_output=True, text=True, timeout=300
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def start(self, name):
        command, env, cwd = self.local(name)
        port = self.ports[name]
        if command[0] == "redis-server":
            command[0] = program("redis-server")
            command += ["--bind", "127.0.0.1", "--port", port, "--cluster-port", free_port()]
            ready = self.enter_context(redis.Redis("127.0.0.1", port)).ping
        else:

            def ready():
                return httpx.get(f"{self.url(name)}/readyz", timeout=30, trust_env=False).is_success

        self.running[name] = self.enter_context(Container(command, env, cwd, ready))
        return self.running[name]

    def local(self, name, arguments=()):
        service, port = self.model["services"][name], str(self.ports[name])
        paths = {"/opt/evenrank/entrypoint.sh": ROOT / "deploy/entrypoint.sh", "/src": ROOT}
        for mount in service.get("volumes", ()):
            paths[mount["target"]] = (
                self.volume(mount["source"]) if mount["type"] == "volume" else mount["source"]
            )
        for config in service.get("configs", ()):
            paths[config["target"]] = self.model["configs"][config["source"]]["file"]

        def localized(text):
            text = re.sub(r"([a-z][\w-]*):(6379|8000)", lambda host: f"127.0.0.1:{self.ports[host[1]]}", text)
            return re.sub("^(" + "|".join(paths) + ")", lambda path: str(paths[path[0]]), text)

        command, env = list(arguments) or service["command"], dict(service.get("environment", {}))
        tools = [Path(sys.executable).parent, ROOT / ".tools/bin", os.environ["PATH"]]
        here = {"PATH": os.pathsep.join(map(str, tools))}
        if "build" in service:
            image = instructions(service["build"]["target"])
            command = json.loads(image["ENTRYPOINT"][0]) + (command or json.loads(image["CMD"][0]))
            env = dict(pair.split("=") for pair in shlex.split(image["ENV"][0])) | env
            env.pop("NUMBA_CACHE_DIR", None)  # the checkout's cache is warm
            keys = str(paths.get("/keys", self.volume("nothing")))
            here |= {"EVENRANK_HOST": "127.0.0.1", "EVENRANK_PORT": port, "KEYS_DIR": keys}
        elif name == "proxy":
            command = [program("caddy"), "run", "--config", "/etc/caddy/Caddyfile"]
            home = str(self.volume(name))
            here |= {"PROXY_HOST": "127.0.0.1", "PROXY_PORT": port, "XDG_DATA_HOME": home}
        cwd = paths.get(service.get("working_dir", "" if "build" in service else "/data"), self.folder)
        return (
            list(map(localized, command)),
            {key: localized(value) for key, value in env.items()} | here,
            cwd,
        )
