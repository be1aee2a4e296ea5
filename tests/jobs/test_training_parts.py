"""Training's batched features against serving's own, a list at a time."""

import numpy as np

from evenrank.catalog.keys import key_of, keys_of
from evenrank.engine.load_engine import opened
from evenrank.engine.queries import Query
from evenrank.engine.settings import Settings
from evenrank.jobs import examples as job
from evenrank.jobs.training_log import TrainingLog
from evenrank.ranking.engagement import FEATURES
from evenrank.retrieval.search import Candidates
from evenrank.storage.records import RECENT_SAVES, Event
from tests.running import run


def test_each_row_has_the_features_that_it_had_when_it_was_shown(data, monkeypatch):
    monkeypatch.setattr(job, "LISTS_AT_ONCE", 7)
    rng, records, events, seen = np.random.default_rng(0), [], [], {}
    with opened(data, Settings()) as (engine, store):
        for at in rng.permutation(90).tolist():
            user, now = f"u{at % 3}", 1.8e9 + at
            record = engine.related(Query(item_id=f"{at % 11:05}"), now).record(user, ())
            records.append(record)
            saved = record.item_ids[at % 4]
            seen[now] = record.item_ids[: 20 if at % 5 else 6]
            events.append(Event(user, now + 3 * (at % 2), f"s{at}", "save", saved, record.request_id))
            for item in () if at % 5 else seen[now]:
                events.append(Event(user, now, f"i{at}-{item}", "impression", item, record.request_id))
            if at % 7 == 0:
                events.append(Event(user, now + 10.5, f"un{at}", "unsave", saved))
        events.append(Event("u1", 1.0, "elsewhere", "save", "unknown item"))
        records[0].item_ids[0] = "gone"
        seen[records[0].ts][0] = "gone"
        store.add_lists(records)
        store.add_events(events)
        log, catalog = TrainingLog(store), engine.catalog
    history, table, expected = log.history(40), catalog.table, []
    saves = sorted(
        (one.ts, key_of(one.item_id), one.user_id, one.type) for one in events if "save" in one.type
    )
    for record in sorted(records, key=lambda record: record.ts):
        places = [at for at, item in enumerate(seen[record.ts]) if item != "gone"]
        keys, relevance = keys_of(record.item_ids)[places], np.frombuffer(record.relevance)[places]
        own = []
        for ts, key, user, kind in saves:
            if user == record.user_id and ts < record.ts:
                own = [other for other in own if other != key] + [key] * (kind == "save")
        rows, latest = table.index.rows(keys), np.array(own[-RECENT_SAVES:], np.int64)
        seeds = np.array([table.find(record.focal_id)])
        shown = Candidates(table, seeds, rows, keys, table.groups.array[rows], relevance, {}, more=False)
        expected.append(history.features(catalog, shown, latest, record.ts))
    found = job.stacked(job.examples(log, catalog, history, range(90)))
    assert np.bincount(found.lists).tolist() == list(map(len, expected))
    np.testing.assert_allclose(found.features, np.concatenate(expected), atol=1e-6)


def test_a_catalog_in_redis_gives_the_same_features(data, built_synthetic, redis_server, tmp_path):
    env = {"EVENRANK_REDIS_URL": redis_server.url, "EVENRANK_RETRIEVAL": "redis"}
    run("build", built_synthetic / "catalog.parquet", "--data", tmp_path / "unused", env=env)
    in_redis = Settings(redis_url=redis_server.url, retrieval="redis")
    with opened(data, Settings()) as (local, store), opened(tmp_path / "unused", in_redis) as (remote, _):
        records = [local.related(Query(item_id=f"{at:05}"), 1.8e9 + at).record("u", ()) for at in range(60)]
        store.add_lists(records)
        store.add_events([Event("u", one.ts, one.focal_id, "save", one.item_ids[0]) for one in records])
        log = TrainingLog(store)
        here, there = (
            job.stacked(job.examples(log, engine.catalog, log.history(30), range(60)))
            for engine in (local, remote)
        )
    assert here.features[:, FEATURES.index("taste")].any() and (here.groups == there.groups).all()
    np.testing.assert_allclose(here.features, there.features, atol=0.01)
