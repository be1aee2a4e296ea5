"""Each config passes its own program's check, and keeps the promises of docs/deploy.md."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deploy.rehearsal import ROOT, compose, instructions
from tests.running import call, program

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DEFAULT = {"keys", "catalog", "evenrank", "redis"}


def passes(name, *arguments, env=None):
    call(program(name), *arguments, env=env, cwd=ROOT)


def test_the_default_stack_is_the_service_and_redis():
    assert set(compose()["services"]) == DEFAULT


@pytest.mark.parametrize("profile", ["replicas", "cluster", "monitoring", "traffic"])
def test_each_profile_stands_alone(profile):
    assert set(compose(profile)["services"]) > DEFAULT


def test_the_docs_restart_and_remove_the_services_of_every_profile():
    files = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "Makefile", ROOT / "deploy/settings.toml"]
    text = "\n".join(path.read_text() for path in files)
    flags = re.findall(r"docker compose ([^`\n]*?)\b(?:restart|stop|down)\b", text)
    assert set(flags) == {"--profile '*' "}


def test_ports_are_on_loopback_and_redis_is_out_of_reach():
    model = compose("*")
    ports = [port for service in model["services"].values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert len({port["published"] for port in ports}) == len(ports)
    stores = [service for service in model["services"].values() if "redis" in service.get("image", "")]
    assert len(stores) == 8
    for store in stores:
        assert "ports" not in store
        assert all(model["networks"][name]["internal"] for name in store["networks"])


def test_each_container_shares_a_network_with_those_it_calls():
    services = compose("*")["services"]
    calls = [
        (name, host)
        for name, service in services.items()
        for host in re.findall(
            r"([a-z][\w-]*):(?:6379|8000)", f"{service['command']} {service.get('environment')}"
        )
    ]
    assert ("proxy", "evenrank-2") in calls
    for name, host in calls:
        assert services[name]["networks"].keys() & services[host]["networks"].keys(), (name, host)


@pytest.mark.parametrize("stage", ["service", "traffic"])
def test_images_do_not_run_as_root(stage):
    assert int(instructions(stage)["USER"][-1]) > 0


def test_the_image_gets_every_package():
    sent = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)
    linked = {path.name for path in (ROOT / "evenrank").iterdir() if path.is_symlink()}
    assert {"evenrank", "ranking"} <= {"evenrank", *linked} <= set(sent)
    assert [path for path in sent if not (ROOT / path).exists()] == []


def test_every_dependency_is_pinned_to_a_version_that_it_allows():
    pins = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines()[1:])
    extras = PROJECT["project"]["optional-dependencies"].values()
    for wanted in map(Requirement, sum(extras, PROJECT["project"]["dependencies"])):
        pin = pins.get(canonicalize_name(wanted.name))
        assert wanted.name == "evenrank" or (pin and pin in wanted.specifier), (
            f"{wanted}: run `make constraints`"
        )


def test_the_proxy_config_is_valid(tmp_path):
    env = compose("replicas")["services"]["proxy"]["environment"] | {"HOME": str(tmp_path)}
    passes("caddy", "validate", "--config", "deploy/Caddyfile", env=env)


def test_the_prometheus_config_is_valid():
    passes("promtool", "check", "config", "--syntax-only", "deploy/prometheus/prometheus.yml")
    passes("promtool", "check", "rules", "deploy/prometheus/alerts.yml")


def test_each_alert_fires_on_its_fault_and_only_then():
    alerts = re.findall(r"alert: (\w+)", (ROOT / "deploy/prometheus/alerts.yml").read_text())
    assert set(alerts) == set(
        re.findall(r"alertname: (\w+)", (ROOT / "tests/deploy/alerts_test.yml").read_text())
    )
    passes("promtool", "test", "rules", "tests/deploy/alerts_test.yml")
