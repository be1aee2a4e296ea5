import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.running import Service, run

JSON = {"Content-Type": "application/json"}


def reranked(service, scores, tones=None, **options):
    candidates = [
        {"id": n, "score": score, "skin_tone": tones[n] if tones else None} for n, score in enumerate(scores)
    ]
    answer = service.http.post("/rerank", json={"candidates": candidates, **options}).json()
    assert all(item["score"] == scores[int(item["id"])] for item in answer["items"])
    return [int(item["id"]) for item in answer["items"]]


def test_a_list_has_the_documented_shape(service):
    answer = service.related("00042")
    assert set(answer) == {"request_id", "policy", "variant", "degraded", "next_cursor", "items"}
    assert (answer["policy"], answer["variant"], answer["degraded"]) == ("inclusive", None, False)
    assert len(answer["items"]) == 20 and len({item["skin_tone"] for item in answer["items"]} - {None}) == 4
    for item in answer["items"]:
        assert service.http.get(f"/items/{item['id']}").json()["skin_tone"] == item["skin_tone"]


def test_explanations_add_up_and_name_missing_tones(service):
    answer = service.related("00042", explain=True, skin_tones=["darkest", "lightest"])
    plain = service.ids("00042", policy="utility", skin_tones=["darkest", "lightest"], k=500)
    for item in answer["items"]:
        assert sum(item["explain"]["terms"].values()) == pytest.approx(item["score"])
        assert min(item["explain"]["utility_rank"], 21) == min(plain.index(item["id"]) + 1, 21)
    assert answer["missing_tones"] == {"second_lightest": "not_requested", "second_darkest": "not_requested"}
    assert set(
        service.related("00042", explain=True, filters={"price": {"lt": 0}})["missing_tones"].values()
    ) == {"no_eligible_item"}


def test_pages_share_a_request_id_and_a_cursor_fits_only_its_request(service):
    first = service.related("00042")
    second = service.related("00042", cursor=first["next_cursor"])
    assert second["request_id"] == first["request_id"]
    assert len({item["id"] for item in first["items"] + second["items"]}) == 40
    for body in (
        {"item_id": "00043", "cursor": first["next_cursor"]},
        {"item_id": "00042", "cursor": first["next_cursor"][:-4]},
    ):
        assert service.http.post("/related-items", json=body).status_code == 422


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        ('{"item_id": "nothing"}', 404, "nothing"),
        ('{"item_id": 42}', 404, "42"),
        ('{"item_id": true}', 422, "item_id"),
        ("{}", 422, "item_id"),
        ('{"item_id": "00042", "diversty": 1}', 422, "diversty"),
        ('{"item_id": "00042", "k": 501}', 422, "k"),
        ('{"item_id": "00042", "filters": {"colour": "red"}}', 422, "colour"),
        ('{"item_id": "00042", "filters": {"price": {"over": 3}}}', 422, "over"),
        ('{"item_id": "00042", "filters": {"price": {"over": 3}}}', 422, "gte"),
        ('{"item_id": "00042", "filters": {"price": {"gt": "cheap"}}}', 422, "price"),
        ('{"item_id": "00042", "filters": {"price": NaN}}', 422, "price"),
        ('{"item_id": "00042", "filters": {"price": {"lt": NaN}}}', 422, "price"),
        ('{"item_id": "00042", "filters": {"brand": {"gt": 3}}}', 422, "brand"),
        ('{"item_id": "00042", "filters": {"Skin Tone": "darkest"}}', 422, "skin_tones"),
        ('{"item_id": "00042", "skin_tones": ["tan"]}', 422, "tan"),
        ('{"item_id": "\\ud800"}', 422, "JSON"),
        ('{"embedding": [1, 2]}', 422, "32"),
        (json.dumps({"embedding": [0] * 32}), 422, "zero"),
        (json.dumps({"embedding": [float("nan")] * 32}), 422, "finite"),
        (json.dumps({"embedding": [float("inf")] * 32}), 422, "finite"),
        (json.dumps({"embedding": [1] * 32, "exclude_same": ["brand"]}), 422, "item_id"),
        ("[" * 100_000, 422, "JSON"),
        (" " * 2_000_000, 413, "bytes"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_mistake_is_named(service, body, status, named):
    answer = service.http.post("/related-items", content=body, headers=JSON)
    assert answer.status_code == status and named in str(answer.json()["detail"])


def test_a_body_with_no_declared_length_is_limited_too(service):
    assert (
        service.http.post("/related-items", content=iter([b" " * 65_536] * 20), headers=JSON).status_code
        == 413
    )


def test_an_answer_with_no_body_is_sent_too(service):
    assert service.http.head("/openapi.json").status_code == 200


def test_racing_senders_count_each_event_once(service):
    def send(start):
        events = [
            {"event_id": n, "type": "click", "user_id": "u", "item_id": "x"} for n in range(start, start + 10)
        ]
        return service.http.post("/events", json={"events": events}).json()

    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(send, range(0, 500, 5)))
    assert all(sum(answer.values()) == 10 for answer in answers)
    assert sum(answer["accepted"] for answer in answers) == 505


def test_a_boolean_is_matched_however_it_is_written(service):
    lists = [
        service.ids("00042", filters={"in_stock": value}) for value in (False, "false", "FALSE", ["False"])
    ]
    assert lists[0] and lists.count(lists[0]) == 4


def test_an_id_that_ends_in_a_line_break_is_another_id(service):
    assert service.http.get("/items/00042%0A").status_code == 404
    item = {"id": "a\nb\n", "embedding": [1] * 32}
    assert service.http.put("/items", json={"items": [item]}).status_code == 200
    assert service.http.get("/items/a%0Ab%0A").json()["id"] == item["id"]
    assert service.http.delete("/items/a%0Ab%0A").status_code == 200


def test_dates_can_be_filtered_by_range(service):
    def created(item_id):
        return service.http.get(f"/items/{item_id}").json()["attributes"]["created_at"]

    middle = sorted(map(created, service.ids("00042")))[10]
    assert min(map(created, service.ids("00042", filters={"created_at": {"gte": middle}}))) == middle


def test_rerank_pitfalls(service):
    assert reranked(service, [-3, -2, -1]) == [2, 1, 0]
    assert reranked(service, [1, 2, -1e308, 1e308]) == [3, 1, 0, 2]
    assert reranked(service, [5] * 4, ["darkest"] * 4) == [0, 1, 2, 3]
    assert reranked(service, []) == []
    alike = [{"id": n, "score": n, "skin_tone": "lightest", "embedding": [1, 2]} for n in range(30)]
    for content in (0, 0.5):
        answer = service.http.post("/rerank", json={"candidates": alike, "content_diversity": content}).json()
        assert [item["score"] for item in answer["items"]] == list(range(29, 9, -1))


def test_rerank_ignores_scale_and_follows_the_dial(service):
    scores, tones = [100 - n for n in range(60)], ["lightest"] * 40 + ["second_lightest", "darkest"] * 10
    picks = reranked(service, scores, tones)
    assert picks == reranked(service, [score / 1024 - 7 for score in scores], tones)
    assert {tones[pick] for pick in picks} == set(tones)
    assert reranked(service, scores, tones, diversity=0) == list(range(20))
    assert sum(pick < 40 for pick in reranked(service, scores, tones, diversity=1)) == 7


@pytest.mark.parametrize(
    "second",
    [{"id": "1"}, {"skin_tone": "tan"}, {"embedding": [0, 0]}, {"embedding": [1]}, {"scor": 1}],
    ids=str,
)
def test_rerank_refuses_a_bad_candidate(service, second):
    candidates = [{"id": 1, "score": 1, "embedding": [1, 2]}, {"id": 2, "score": 2} | second]
    assert service.http.post("/rerank", json={"candidates": candidates}).status_code == 422


def test_a_page_on_another_site_cannot_call_it(service):
    body = '{"item_id": "00042"}'
    assert (
        service.http.post("/related-items", content=body, headers={"Content-Type": "text/plain"}).status_code
        == 415
    )
    for host in ("shop.example", "localhost.shop.example", "127.0.0.1.shop.example:80"):
        assert service.http.get("/items/00042", headers={"Host": host}).status_code == 403
    assert service.http.get("/items/00042", headers={"Host": "localhost:8000"}).status_code == 200
    assert (
        "access-control-allow-origin"
        not in service.http.options("/related-items", headers={"Origin": "http://shop.example"}).headers
    )


def test_another_address_needs_both_keys(data):
    done = run("serve", "--data", data, "--host", "0.0.0.0", env={"EVENRANK_READ_KEY": "r"}, check=False)
    assert done.returncode and "EVENRANK_ADMIN_KEY" in done.stderr


def test_keys_and_user_ids_are_kept_in_their_place(data):
    env = {
        "EVENRANK_READ_KEY": "read-secret",
        "EVENRANK_ADMIN_KEY": "admin-secret",
        "EVENRANK_ACCESS_LOG": "true",
    }
    calls = [
        ("POST", "/related-items", {"item_id": "00001", "user_id": "shopper-x"}, [401, 401, 200, 200]),
        (
            "POST",
            "/events",
            {"events": [{"event_id": 1, "type": "save", "user_id": "shopper-x", "item_id": 1}]},
            [401, 401, 200, 200],
        ),
        ("GET", "/items/00001", None, [401, 401, 200, 200]),
        ("PUT", "/items", {"items": []}, [401, 401, 403, 200]),
        ("PATCH", "/items", {"items": []}, [401, 401, 403, 200]),
        ("DELETE", "/items/00001", None, [401, 401, 403, 200]),
        ("DELETE", "/users/shopper-x", None, [401, 401, 403, 200]),
        ("GET", "/metrics", None, [401, 401, 200, 200]),
        ("GET", "/healthz", None, [200] * 4),
    ]
    with Service(data, env=env) as service:
        keys = [{}, *({"Authorization": f"Bearer {key}"} for key in ("wrong", "read-secret", "admin-secret"))]
        for method, path, body, expected in calls:
            assert [
                service.http.request(method, path, json=body, headers=key).status_code for key in keys
            ] == expected
        metrics = service.http.get("/metrics", headers=keys[2]).text
    logged = [json.loads(line) for line in service.output().splitlines() if not line.startswith("Serving")]
    assert {"event": "request", "route": "/users", "status": 403}.items() <= next(
        line for line in logged if line.get("route") == "/users" and line["status"] == 403
    ).items()
    assert not any(
        secret in metrics + service.output() for secret in ("shopper-x", "read-secret", "admin-secret")
    )


def test_no_request_gets_a_500(data, tmp_path):
    with Service(data) as service:
        checks = (
            "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        )
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{service.url}/openapi.json",
            "--checks",
            checks,
        ]
        flags = [
            "--max-examples",
            "15",
            "--seed",
            "1",
            "--phases",
            "examples,coverage,fuzzing",
            "--suppress-health-check",
            "all",
        ]
        done = subprocess.run([*command, *flags], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    assert "request_failed" not in service.output()
