"""Two replicas on Redis, behind the real proxy and watched by the real Prometheus."""

import json
import math
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import redis
import yaml

from tests.deploy.rehearsal import ROOT, Container, Stack, instructions
from tests.running import eventually, program

REPLICAS = ("evenrank", "evenrank-2")
MONITORING = ROOT / "deploy/prometheus"
RULES = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/evenrank.json").read_text())


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack")) as stack:
        stack.run("keys")
        stack.start("redis")
        stack.run("catalog")
        for name in (*REPLICAS, "proxy"):
            stack.start(name)
        yield stack


@pytest.fixture(scope="module")
def prometheus(stack):
    """Runs on the shipped config, but for shorter intervals, and addresses in place of Docker's DNS."""
    config = yaml.safe_load((MONITORING / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(MONITORING / name) for name in config["rule_files"]]
    job = config["scrape_configs"][0]
    job["authorization"]["credentials_file"] = str(stack.folder) + job["authorization"]["credentials_file"]
    names = job.pop("dns_sd_configs")[0]["names"]
    assert set(names) == {name for name in stack.model["services"] if name.startswith("evenrank")}
    job["static_configs"] = [
        {"targets": [f"127.0.0.1:{stack.ports[name]}"], "labels": {"__meta_dns_name": name}}
        for name in REPLICAS
    ]
    folder, address = stack.volume("prometheus"), f"127.0.0.1:{stack.ports['prometheus']}"
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))

    with httpx.Client(base_url=f"http://{address}", timeout=30, trust_env=False) as http:

        def query(expression):
            answer = http.post("/api/v1/query", data={"query": expression})
            assert answer.is_success, answer.text
            series = answer.json()["data"]["result"]
            return [one["metric"] for one in series if math.isfinite(float(one["value"][1]))]

        command = [program("prometheus"), "--web.listen-address", address]
        with Container(command, {}, folder, lambda: http.get("/-/ready").is_success):
            eventually(lambda: len(query("up == 1")) == 2)
            yield query


def shop(http, visit):
    """A list, and a save from it."""
    user = f"user-{visit % 7}"
    listed = http.post("/related-items", json={"item_id": f"{visit % 5000:05}", "user_id": user})
    assert listed.status_code == 200, listed.text
    event = {
        "event_id": str(visit),
        "type": "save",
        "user_id": user,
        "item_id": listed.json()["items"][0]["id"],
    }
    return http.post("/events", json={"events": [event]})


def health_check(replica):
    command = json.loads(instructions("service")["HEALTHCHECK"][0].partition(" CMD ")[2])
    return subprocess.run(command, env=replica.env, capture_output=True).returncode


def test_the_demo_catalog_is_served_with_the_keys_that_were_made(stack):
    request = {"item_id": "00042"}
    assert httpx.post(f"{stack.url('proxy')}/related-items", json=request, trust_env=False).status_code == 401
    assert len(stack.client("proxy").post("/related-items", json=request).json()["items"]) == 20
    assert stack.client("proxy").delete("/items/04999").status_code == 403
    assert stack.client("proxy", "admin").delete("/items/04999").is_success
    replicas = list(map(stack.client, REPLICAS))
    eventually(lambda: all(http.get("/items/04999").status_code == 404 for http in replicas))


def test_redis_is_durable(stack):
    wanted = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
    with redis.Redis("127.0.0.1", stack.ports["redis"]) as client:
        assert client.config_get(*wanted) == wanted


def test_every_dashboard_and_alert_query_returns_data(stack, prometheus):
    panels = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    queries = [query.replace("$job", "evenrank").replace("$__rate_interval", "1m") for query in panels]
    queries += re.findall(r"label_values\((\w+),", DASHBOARD["templating"]["list"][0]["query"])
    # A healthy service is under every threshold, so they are lowered until it is over.
    queries += [
        re.sub(r"> [\d.]+(?=$| and)", "> -1", rule["expr"], flags=re.M).replace("up == 1", "up == 2")
        for rule in RULES
    ]
    http, visits = stack.client("proxy"), iter(range(1000, 2000))

    def all_answered():
        for _ in range(5):
            assert shop(http, next(visits)).is_success
        queries[:] = [query for query in queries if not prometheus(query)]
        return not queries

    try:
        eventually(all_answered)
    finally:
        assert queries == []
    assert {(up["job"], up["instance"]) for up in prometheus("up")} == {
        ("evenrank", name) for name in REPLICAS
    }


def test_grafana_is_provisioned_with_the_source_that_the_dashboard_names():
    (source,) = yaml.safe_load((ROOT / "deploy/grafana/datasources/prometheus.yml").read_text())[
        "datasources"
    ]
    assert {panel["datasource"]["uid"] for panel in DASHBOARD["panels"]} == {source["uid"]}


def test_a_replica_killed_under_load_fails_no_request_and_raises_its_alert(stack, prometheus):
    http, victim = stack.client("proxy"), stack.running["evenrank-2"]
    assert health_check(victim) == 0
    with ThreadPoolExecutor(8) as shoppers:
        visits = [shoppers.submit(shop, http, visit) for visit in range(400)]
        visits[100].result()
        assert re.search(
            r'lists_total\{policy="inclusive"\} [1-9]', stack.client("evenrank-2").get("/metrics").text
        )
        victim.kill()
    assert {visit.result().status_code for visit in visits} == {200}
    assert health_check(victim) == 1
    eventually(lambda: prometheus('ALERTS{alertname="EvenrankDown", instance="evenrank-2"}'))
    victim.start()


def test_losing_redis_raises_the_alerts_and_replicas_stay_in_the_proxy(stack, prometheus):
    http = stack.client("proxy")
    stack.running["redis"].kill()

    def alerted():
        assert shop(http, 3000).status_code == 503
        return {"EvenrankErrors", "EvenrankDegraded"} <= {
            alert["alertname"] for alert in prometheus("ALERTS")
        }

    eventually(alerted)
    stack.running["redis"].start()
    eventually(lambda: shop(http, 3000).is_success)


def test_the_proxy_logs_no_user_id(tmp_path):
    with Stack(tmp_path) as stack:
        stack.run("keys")
        command, env, cwd = stack.local("proxy")
        http = stack.client("proxy", "admin")
        with Container(command, env, cwd, lambda: http.delete("/users/u-4711").is_server_error) as proxy:
            eventually(lambda: "http.log.error" in proxy.output())
            assert "u-4711" not in proxy.output()


def test_the_traffic_generator_shops_on_a_copy(stack):
    stack.configure(TRAFFIC_USERS="3", TRAFFIC_TIME="4s")
    stack.start("evenrank-simulation")
    stack.run("traffic")
    metrics = stack.client("evenrank-simulation").get("/metrics").text
    assert re.search(r'requests_total\{route="/related-items",status="200"\} [1-9]', metrics)
