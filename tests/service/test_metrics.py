"""/metrics and /stats, against the lists that callers got."""

import math
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.running import Service, eventually


def scrape(service):
    families = text_string_to_metric_families(service.http.get("/metrics").raise_for_status().text)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


def coverage(lists):
    return sum(len(set(tones) - {None}) == 4 for tones in lists) / len(lists)


def test_metrics_sum_over_workers_and_follow_positions(data):
    with Service(data, "--workers", 2, env={"EVENRANK_RANKING__FIRST_SCREEN": "6"}) as service:
        service.http.headers["Connection"] = "close"
        service.related("00001", preview=True)
        first, second, weights = [], [], Counter()
        for number in range(40):
            request = {"item_id": f"{number:05}", "diversity": number % 4 / 6}
            one = service.related(**request)
            two = service.related(**request, cursor=one["next_cursor"])
            first.append([item["skin_tone"] for item in one["items"]])
            second.append([item["skin_tone"] for item in two["items"]])
            for position, tone in enumerate(first[-1] + second[-1], 1):
                weights[tone] += 1 / math.log2(1 + position)
        eventually(lambda: scrape(service)["evenrank_lists_total", "inclusive"] == 80)
        found, stats = scrape(service), service.http.get("/stats").json()["policies"]["inclusive"]
        assert eventually(lambda: 0.5 < scrape(service)["evenrank_gini", "impressions"] < 0.9)

    assert found["evenrank_stage_seconds_count", "diversify"] == 80
    assert found["evenrank_first_screens_total", "inclusive"] == stats["first_screens"] == 40
    on_screen = coverage([tones[:6] for tones in first])
    assert 0 < on_screen < coverage(first)
    assert found["evenrank_div_at_first_screen", "inclusive"] == stats["div_at_first_screen"] == on_screen
    assert found["evenrank_div_at_k", "inclusive"] == stats["div_at_k"] == coverage(first + second)
    darkest = sum(tones.count("darkest") for tones in first + second)
    assert found["evenrank_impressions_total", "inclusive", "darkest"] == darkest
    assert found["evenrank_weighted_impressions_total", "inclusive", "unlabelled"] == pytest.approx(
        weights.pop(None, 0)
    )
    shares = pytest.approx({tone: weight / weights.total() for tone, weight in weights.items()})
    assert {tone: found["evenrank_weighted_tone_share", "inclusive", tone] for tone in weights} == shares
    assert stats["weighted_tone_shares"] == shares
