"""What the peer has no counterpart for: one caller's wait for each feature, beside that for a plain list."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from evenrank.loadtest.bench.case import Case
from evenrank.loadtest.bench.feedback import event_batches, personal_requests
from evenrank.loadtest.bench.load import answers, drive, encode
from evenrank.loadtest.bench.report import Report
from evenrank.loadtest.bench.writes import new_item

Requests = Iterator[bytes]
LOGGED_LISTS = 2_000  # so that erasing a user has something to do


def _focal_ids(case: Case) -> Iterator[str]:
    while True:
        yield from case.focal_ids(100)


def lists_of(case: Case, **options: Any) -> Requests:
    return (encode("/related-items", {"item_id": item_id, **options}) for item_id in _focal_ids(case))


def _new_filters(case: Case) -> Requests:
    """A price slider: no two requests have the same filter, and each passes 1% to 10% of items."""
    low, high = (case.table["price"].quantile(share) or 0.0 for share in (0.9, 0.99))
    for item_id in _focal_ids(case):
        filters = {"price": {"gte": case.random.uniform(low, high)}}
        yield encode("/related-items", {"item_id": item_id, "filters": filters})


def _features(case: Case) -> dict[str, Requests]:
    (vector,), patch = case.embeddings(1), {"attributes": {"price": 9.5}}
    return {
        "`policy` utility": lists_of(case, policy="utility"),
        "`policy` discovery": lists_of(case, policy="discovery"),
        "`explain`": lists_of(case, explain=True),
        "`content_diversity`": lists_of(case, content_diversity=0.5),
        "`exclude`, 100 ids": lists_of(case, exclude=case.focal_ids(100)),
        "`exclude_same`": lists_of(case, exclude_same=["brand"]),
        "`skin_tones`": lists_of(case, skin_tones=["darkest"]),
        "k = 500": lists_of(case, k=500),
        "A new filter each time": _new_filters(case),
        "GET /items": (encode(f"/items/{item_id}", method="GET") for item_id in _focal_ids(case)),
        "GET /metrics": (encode("/metrics", method="GET") for _ in count()),
        "The dashboard's search, finding nothing": (
            encode(f"/catalog/items?q=unheard{number}", method="GET") for number in count()
        ),
        "POST /events, one": (encode("/events", {"events": one}) for one in event_batches(["x"], size=1)),
        "DELETE /users": (encode(f"/users/user-{number}", method="DELETE") for number in count()),
        "PATCH /items, one": (
            encode("/items", {"items": [{"id": item_id, **patch}]}, "PATCH") for item_id in _focal_ids(case)
        ),
        "PUT /items, one": (
            encode("/items", {"items": [new_item(number % 100, vector)]}, "PUT") for number in count()
        ),
    }


def features(case: Case, report: Report) -> None:
    with case.evenrank() as server:

        def waits(requests: Requests) -> tuple[float, float]:
            load = drive(server.port, requests, case.seconds / 3, connections=1).checked()
            return load.milliseconds(50), load.milliseconds(99)

        answers(server.port, personal_requests(case.focal_ids(LOGGED_LISTS)))
        plain, _ = waits(lists_of(case))
        for name, requests in _features(case).items():
            with report.attempt(name):
                median, slow = waits(requests)
                report.ratio(f"{name}: median ms (p99 {slow:.2f})", median, plain)
