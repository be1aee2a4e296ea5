"""Events beside bare durable inserts, and lists after many live changes beside a fresh snapshot's."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any

import msgspec
import redis

from evenrank.catalog.data_folder import DataFolder
from evenrank.loadtest.bench.case import STORES, Case, serve, store_in
from evenrank.loadtest.bench.feedback import BATCH, event_batches
from evenrank.loadtest.bench.load import answers, drive, encode
from evenrank.loadtest.bench.peer import TONES
from evenrank.loadtest.bench.report import Report
from evenrank.loadtest.bench.speed import focal_ids, timed

BATCHES_PER_SECOND = 300  # sizes the run; both sides write the same events
LIVE_CHANGES = 10_000
Pairs = list[list[tuple[str, bytes]]]


def _into_sqlite(path: Path, batches: Pairs) -> None:
    with closing(sqlite3.connect(path)) as db:
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "CREATE TABLE events (event_id TEXT PRIMARY KEY, body BLOB)"
        )
        for batch in batches:
            with db:
                db.executemany("INSERT INTO events VALUES (?, ?)", batch)


def _into_redis(url: str, batches: Pairs) -> None:
    with redis.Redis.from_url(url) as client:
        for batch in batches:
            transaction = client.pipeline()
            for event_id, body in batch:
                transaction.hsetnx("bare-events", event_id, body)
            transaction.execute()


def events(case: Case, report: Report) -> None:
    """The baseline has no HTTP, validation or user state: a transaction a batch, keyed by event id."""
    batches = list(islice(event_batches(case.focal_ids(10_000)), int(BATCHES_PER_SECOND * case.seconds)))
    requests, total = [encode("/events", {"events": batch}) for batch in batches], len(batches) * BATCH
    pairs = [[(event["event_id"], msgspec.json.encode(event)) for event in batch] for batch in batches]
    for store in STORES:
        with report.attempt(store), case.scratch() as data, store_in(data, store) as url:
            with serve(data, url) as server:
                load = drive(server.port, requests, connections=4).checked()
            accepted = sum(msgspec.json.decode(body)["accepted"] for body in load.bodies)
            started = perf_counter()
            if url:
                _into_redis(url, pairs)
            else:
                _into_sqlite(data / "bare.sqlite", pairs)
            bare = total / (perf_counter() - started)
            report.ratio(
                f"{store}: events/s, beside bare inserts", accepted / load.seconds, bare, at_least=0.5
            )


def new_item(number: int, embedding: list[float]) -> dict[str, Any]:
    tone, attributes = TONES[number % len(TONES)], {"price": 20.0 + number % 50}
    return {"id": f"new-{number}", "embedding": embedding, "skin_tone": tone, "attributes": attributes}


def _changes(case: Case, repriced: list[str], deleted: list[str]) -> Iterator[bytes]:
    added = [new_item(*numbered) for numbered in enumerate(case.embeddings(len(repriced)))]
    patches = [{"id": item_id, "attributes": {"price": 9.5}} for item_id in repriced]
    for at in range(0, len(added), 500):
        yield encode("/items", {"items": added[at : at + 500]}, "PUT")
        yield encode("/items", {"items": patches[at : at + 500]}, "PATCH")
    yield from (encode(f"/items/{item_id}", method="DELETE") for item_id in deleted)


def live_changes(case: Case, report: Report) -> None:
    """Two fifths add an item, two fifths change a price and a fifth delete. None is folded."""
    fifth = max(1, min(LIVE_CHANGES, case.items // 100) // 5)
    chosen = case.table["id"].sample(3 * fifth, seed=case.seed, shuffle=True).to_list()
    deleted = set(chosen[:fifth])
    requests = [
        encode("/related-items", {"item_id": focal}) for focal in focal_ids(case) if focal not in deleted
    ]
    with case.scratch() as data, DataFolder(data).lock("fold"), serve(data) as server:
        fresh, before = timed(server, requests, 2 * case.seconds).rate(), server.readiness()
        answers(server.port, _changes(case, chosen[fifth:], chosen[:fifth]))
        changed, after = timed(server, requests, 2 * case.seconds).rate(), server.readiness()
    if after != before | {"items": case.items + fifth}:
        raise RuntimeError(f"the changes were folded or lost: {before} became {after}")
    report.ratio(f"Requests/s after {5 * fifth:,} changes, beside before", changed, fresh, at_least=0.8)
