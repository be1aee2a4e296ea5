"""Lists over HTTP, beside the peer stack doing the same job."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import msgspec
import numpy as np

from evenrank.loadtest.bench.case import STORES, Case
from evenrank.loadtest.bench.feedback import personal_requests
from evenrank.loadtest.bench.load import Load, answers, drive, encode
from evenrank.loadtest.bench.processes import Server
from evenrank.loadtest.bench.report import Report

WARM_UP = 0.15  # of a scenario's length
MOST_PER_SECOND = 15_000  # enough different requests that none is sent twice


def timed(
    server: Server,
    requests: Sequence[bytes],
    seconds: float,
    rate: float | None = None,
    connections: int = 32,
) -> Load:
    """Raises unless every answer is a 200 and not degraded."""
    endless = cycle(requests)
    drive(server.port, endless, seconds * WARM_UP, rate, min(connections, 4)).checked()
    load = drive(server.port, endless, seconds, rate, connections).checked()
    if degraded := sum(b'"degraded":true' in body for body in load.bodies):
        raise RuntimeError(f"{degraded:,} of {len(load.bodies):,} lists were degraded")
    return load


def focal_ids(case: Case) -> list[str]:
    return case.focal_ids(int(MOST_PER_SECOND * case.seconds))


def list_requests(case: Case, path: str = "/related-items", **options: Any) -> list[bytes]:
    return [encode(path, {"item_id": item_id, **options}) for item_id in focal_ids(case)]


def lists(case: Case, report: Report) -> None:
    """The peer has no users, log or model, so its one figure is the baseline with and without them."""
    seconds = case.seconds
    with case.peer() as peer:
        capacity = timed(peer, list_requests(case), seconds).rate()
        bare = {
            effort: timed(peer, list_requests(case, "/nearest", ef_search=effort), seconds).rate()
            for effort in (200, 64)
        }
        with report.attempt("Plain"), case.evenrank() as server:
            ours = timed(server, list_requests(case), seconds).rate()
            report.ratio("Plain: requests/s", ours, capacity, at_least=3)
            _options(case, report, server, peer)
            memory = server.resident_mb(), peer.resident_mb()
            report.ratio("Resident memory after all these, MB", *memory, at_most=case.if_full_size(2))
    for store in STORES:
        name = f"User, log and model on {store}"
        with report.attempt(name), case.evenrank(store) as server:
            ours = timed(server, personal_requests(focal_ids(case)), seconds).rate()
            report.ratio(f"{name}: requests/s", ours, capacity, at_least=5 if store == "SQLite" else 3)
            if store == "SQLite":
                report.ratio(f"{name}: beside bare HNSW top 20, efSearch 200", ours, bare[200], at_least=2)
                report.ratio(f"{name}: beside bare HNSW top 20, efSearch 64", ours, bare[64])


def _options(case: Case, report: Report, server: Server, peer: Server) -> None:
    def compare(name: str, ours: list[bytes], theirs: list[bytes] | None = None) -> None:
        with report.attempt(name):
            loads = timed(server, ours, case.seconds), timed(peer, theirs or ours, case.seconds)
            report.ratio(f"{name}: requests/s", loads[0].rate(), loads[1].rate(), at_least=2)
            lengths = _mean_length(loads[0]), _mean_length(loads[1])
            if abs(lengths[0] - lengths[1]) > 0.5:
                report.value(f"{name}: items in a list", *lengths, at_least=lengths[1])

    for name, filters in _filters(case):
        compare(name, list_requests(case, filters=filters))
    compare("At most 2 of a brand", list_requests(case, max_per={"brand": 2}))
    vectors = case.embeddings(int(1000 * case.seconds))
    compare("By vector", [encode("/related-items", {"embedding": vector}) for vector in vectors])
    compare("k = 100", list_requests(case, k=100))
    compare("Second page", _second_pages(case, server, 3000), _second_pages(case, peer, 500))


def _filters(case: Case) -> Iterator[tuple[str, dict[str, Any]]]:
    """Price follows the category, so what passes may lie far from the focal item. Brands lie everywhere."""
    prices = case.table["price"].to_numpy()
    for share in (0.5, 0.01, 0.0001):
        lowest = float(np.quantile(prices, 1 - share, method="higher"))
        yield f"Price filter passing {(prices >= lowest).mean() * 100:.2g}%", {"price": {"gte": lowest}}
    brands = case.table["brand"].value_counts().sort("count", "brand", descending=True)
    shares = brands["count"].to_numpy() / case.items
    half, small = np.abs(shares.cumsum() - 0.5).argmin(), np.abs(shares - 0.01).argmin()
    for chosen in (slice(0, int(half) + 1), slice(int(small), int(small) + 1)):
        names = brands["brand"][chosen].to_list()
        yield f"Brand filter passing {shares[chosen].sum() * 100:.2g}%", {"brand": names}


def _second_pages(case: Case, server: Server, per_second: int) -> list[bytes]:
    bodies = [{"item_id": item_id} for item_id in case.focal_ids(int(per_second * case.seconds))]
    pages = answers(server.port, (encode("/related-items", body) for body in bodies))
    return [
        encode("/related-items", body | {"cursor": page["next_cursor"]})
        for body, page in zip(bodies, pages, strict=True)
    ]


def _mean_length(load: Load) -> float:
    return float(np.mean([len(msgspec.json.decode(body)["items"]) for body in load.bodies[:200]]))


def rerank(case: Case, report: Report) -> None:
    """Without embeddings the peer's DPP runs on one-hot tones. With them, both sides keep like items apart."""
    with case.evenrank() as server, case.peer() as peer:
        for size in (100, 1000):
            for embedded in (False, True):
                bodies = [{"candidates": _candidates(case, size, embedded)} for _ in range(8)]
                content = {"content_diversity": 0.5} if embedded else {}
                rates = (
                    timed(
                        side, [encode("/rerank", body | more) for body in bodies], case.seconds, None, 4
                    ).rate()
                    for side, more in ((server, content), (peer, {}))
                )
                name = f"{size:,} candidates {'with' if embedded else 'without'} embeddings: requests/s"
                with report.attempt(name):
                    report.ratio(name, next(rates), next(rates), at_least=2)


def _candidates(case: Case, size: int, embedded: bool) -> list[dict[str, Any]]:
    labels = case.table["skin_tone"].replace("none", None).gather(case.random.integers(case.items, size=size))
    scores = np.sort(case.random.random(size))[::-1].round(6).tolist()
    return [
        {"id": str(at), "score": scores[at], "skin_tone": labels[at]}
        | ({"embedding": vector} if embedded else {})
        for at, vector in enumerate(case.embeddings(size))
    ]
