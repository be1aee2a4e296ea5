import csv
import hashlib
import io
import json
import os
import random
import re
from collections import Counter

import httpx
import numpy as np
import polars as pl
import pytest
from PIL import Image

from evenrank.service.dashboard.stats import latency
from evenrank.service.http.metrics import BOUNDS
from tests.dashboard.shops import FORMULA, change, get
from tests.running import eventually, run

PATHS = (
    *("/catalog", "/catalog/items", "/catalog/picture", "/catalog/unlabelled", "/catalog/labels"),
    *("/catalog/gaps", "/stats", "/experiments", "/experiments/report"),
)


def found(service, text, **query):
    return [item["id"] for item in get(service, "/catalog/items", q=text, **query)["items"]]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("42", ["42", "0042"]),  # the exact id first
        ("red", ["photo"]),  # not "Tailored"
        ("été ПЛАТЬЕ", ["it's $(x)"]),
        ('15" BAG', ["42"]),
        ("a/b?", ["a/b?c#d"]),
        ("=1+1", ["formula"]),
        *((not_a_value, []) for not_a_value in ("title", "null", "true", ".*", "red bag")),
    ],
)
def test_search(odd, text, ids):
    assert found(odd, text) == ids


def test_search_agrees_with_the_file(keyed, shared_data):
    rows = (
        pl.read_parquet(shared_data / "foundations.parquet")
        .select("id", "title", "brand", "product", "color")
        .rows()
    )
    words = {row[0]: re.findall("[a-z]+", " ".join(row[1:]).lower()) for row in rows}
    draw = random.Random(0)
    for item in draw.sample(sorted(words), 15):
        asked = draw.sample(words[item], 3)
        expected = {
            other
            for other, own in words.items()
            if all(any(w.startswith(word) for w in own) for word in asked)
        }
        answer = found(keyed, " ".join(asked), limit=200)
        assert set(answer) <= expected and len(set(answer)) == min(200, len(expected)), asked


def test_live_changes_show_in_search_and_lookup(odd):
    item = {"id": "new", "embedding": [1, 0, 0, 0], "attributes": {"Title": "Zebra"}}
    odd.http.put("/items", json={"items": [item]}).raise_for_status()
    change(odd, "new", attributes={"title": "Yak"})
    assert (found(odd, "zebra"), found(odd, "yak")) == ([], ["new"])
    odd.http.delete("/items/new").raise_for_status()
    assert found(odd, "new") == [] and len(set(found(odd, ""))) == 6
    answer = odd.http.post("/catalog/lookup", json={"ids": [42, "new", "0042"]}).json()
    assert [one["title"] for one in answer["items"]] == ['Tailored 15" bag', "0042"]
    assert answer["unknown"] == ["new"]


def test_unlabelled_items_come_most_shown_first(odd):
    for item, other in (("formula", "a/b?c#d"), ("a/b?c#d", "formula")):
        shown = {one["id"]: one["shown"] for one in get(odd, "/catalog/unlabelled")["items"]}
        for _ in range(int(shown[other] - shown[item]) + 2):
            odd.related("42", exclude=[other])
        answer = get(odd, "/catalog/unlabelled")
        assert ([one["id"] for one in answer["items"]], answer["total"]) == ([item, other], 2)
        assert [one["id"] for one in get(odd, "/catalog/unlabelled", offset=1)["items"]] == [other]


def test_labels_outlast_a_rebuild_and_a_formula_stays_text(odd):
    change(odd, "formula", skin_tone="deep")
    before = get(odd, "/catalog")["snapshot"]
    run(*odd.build)
    eventually(lambda: get(odd, "/catalog")["snapshot"] != before)
    sheet = odd.http.get("/catalog/labels").text
    assert list(csv.reader(sheet.splitlines())) == [
        ["id", "title", "skin_tone"],
        ["formula", f"'{FORMULA}", "deep"],
    ]
    assert get(odd, "/catalog/labels", format="jsonl") == {
        "id": "formula",
        "title": FORMULA,
        "skin_tone": "deep",
    }
    change(odd, "formula", skin_tone=None)
    assert odd.http.get("/catalog/labels").text == "id,title,skin_tone\n"


def test_a_path_alone_discloses_nothing(odd, tmp_path):
    def picture(path, digest=None):
        change(odd, "42", attributes={"image_path": str(path), "image_sha256": digest})
        return odd.http.get("/catalog/picture", params={"id": "42"})

    def sha256(path):
        return hashlib.sha256(path.read_bytes()).hexdigest()

    (text := tmp_path / "notes.png").write_text("private")
    os.mkfifo(pipe := tmp_path / "pipe.png")
    (trusted := odd.data / "pictures").mkdir()
    (trusted / "link.png").symlink_to(odd.photo)
    (trusted / "cut.png").write_bytes(odd.photo.read_bytes()[:100])
    (trusted / "own.png").write_bytes(odd.photo.read_bytes() + b"private")
    refusals = [
        *map(picture, (odd.photo, "../../photo.png", "link.png", "cut.png", "a\0b", "x" * 5000)),
        *(picture(path, "0" * 64) for path in (odd.photo, pipe, tmp_path, tmp_path / "gone.png")),
        picture(odd.photo, "é"),
        picture(text, sha256(text)),
    ]
    assert {(answer.status_code, answer.text) for answer in refusals} == {(404, refusals[0].text)}
    for answer in (picture(odd.photo, sha256(odd.photo)), picture("own.png"), picture(trusted / "own.png")):
        image = Image.open(io.BytesIO(answer.content))
        assert (
            image.size == (320, 213) and image.getpixel((9, 9))[0] > 250 and b"private" not in answer.content
        )
    change(odd, "42", attributes={"image_path": None})


def test_stats_count_what_was_served(keyed):
    before = get(keyed, "/stats")["policies"].get("discovery")
    served = [
        item for focal in range(30) for item in keyed.related(f"{focal:05}", policy="discovery")["items"]
    ]
    stats = get(keyed, "/stats")
    tones = Counter(item["skin_tone"] for item in served if item["skin_tone"])
    assert before is None and stats["policies"]["discovery"]["lists"] == 30
    shares = {tone: count / tones.total() for tone, count in tones.items()}
    assert stats["policies"]["discovery"]["tone_shares"] == pytest.approx(shares)
    spread = stats["concentration"]["impressions"]
    assert 1 - 2 * np.trapezoid(spread["lorenz"], dx=0.01) == pytest.approx(spread["gini"], abs=0.005)


def test_percentiles_of_evenly_spread_times():
    times = np.linspace(0.001, 0.005, 10_001)[1:]
    figures = latency(np.append(np.histogram(times, [0, *BOUNDS])[0], times.sum()))
    assert [figures[name] for name in ("mean_ms", "p50_ms", "p99_ms")] == pytest.approx(
        [3, 3, 4.96], abs=0.01
    )


def test_gaps_come_busiest_first(odd):
    for _ in range(200):
        odd.related("photo", k=1, skin_tones=["medium"])
    eventually(lambda: get(odd, "/catalog/gaps", sample=1)["items"][0]["id"] == "photo")
    gaps = get(odd, "/catalog/gaps")
    assert gaps["complete"] and all("deep" in item["missing"] for item in gaps["items"])


def test_a_damaged_report_is_named_and_spoils_nothing(odd):
    for name, text in (("bad", "{"), ("good", json.dumps({"verdict": ["Fine."], "simulated": True}))):
        (folder := odd.data / "reports" / name).mkdir(parents=True)
        (folder / "report.json").write_text(text)
    verdicts = {one["name"]: one["verdict"][0] for one in get(odd, "/experiments")["other_reports"]}
    assert verdicts["good"] == "Fine." and "cannot be read" in verdicts["bad"]
    (odd.data / "report.html").write_text("private")
    for name in ("good", "..", str(odd.data)):
        assert odd.http.get("/experiments/report", params={"name": name}).status_code == 404


def test_data_needs_the_key_and_pages_do_not(keyed):
    with httpx.Client(base_url=keyed.url, trust_env=False) as stranger:
        assert {stranger.get(path).status_code for path in PATHS} == {401}
        assert stranger.post("/catalog/lookup", json={"ids": []}).status_code == 401
        assert stranger.get("/static/%2e%2e/pages.py").status_code == 404
        for path in ("/", "/docs"):
            assert "script-src 'self';" in stranger.get(path).headers["content-security-policy"]
        assert set(PATHS) <= set(stranger.get("/openapi.json").json()["paths"])


@pytest.mark.parametrize("path", PATHS)
def test_bad_input_is_never_a_500(odd, path):
    described = get(odd, "/openapi.json")["paths"][path]["get"].get("parameters", [])
    for name in [parameter["name"] for parameter in described] or ["unknown"]:
        for value in (
            "",
            "-1",
            "0",
            "nan",
            "9" * 5000,
            "%00",
            "%ff%ed%a0%80",
            "%5C",
            "%22",
            "(",
            "%20",
            "%C4%B0",
        ):
            assert odd.http.get(f"{path}?{name}={value}").status_code in (200, 404, 422), (name, value)
