"""What every store must do. A store joins by subclassing StoreContract with an `opener` fixture."""

import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain

import pytest

from evenrank.catalog.keys import key_of
from evenrank.engine.settings import Settings
from evenrank.errors import InputError, Unavailable
from evenrank.storage.contract import read_all
from evenrank.storage.open_store import open_store
from evenrank.storage.records import ERASURE_QUIET_SECONDS, RECENT_SAVES, Event, ListRecord, encode
from evenrank.storage.sqlite import inbox
from evenrank.storage.sqlite.store import SqliteStore
from tests.running import free_port


def event(number, kind="save", user="u", item="i", ts=100.0):
    return Event(user, ts, f"e{number}", kind, item)


def listed(user="u", ts=100.0, request_id="r"):
    return ListRecord(
        user, ts, request_id, "f", 1, ["é", "a/b"], b"\0\4", ("x",), bytes(16), "utility", None, None, ()
    )


def stored(batches):
    return sorted(chain.from_iterable(batches), key=repr)


class StoreContract:
    @pytest.fixture
    def store(self, opener):
        with closing(opener()) as store:
            yield store

    def test_records_come_back_whole_after_reopening(self, store, opener):
        bought = Event("ü'\"", 1.5, "e", "purchase", "0042", "r", 19.99)
        store.add_events([bought])
        store.add_lists([listed()])
        with closing(opener()) as again:
            assert (stored(again.events()), stored(again.lists())) == ([bought], [listed()])

    def test_the_first_body_for_an_event_id_wins(self, store):
        assert store.add_events([event(1), event(1, "hide"), event(2, "click")]) == [True, False, True]
        assert store.add_events([event(1, "hide", user=f"other{n}") for n in range(5)]) == [False] * 5
        assert stored(store.events()) == [event(1), event(2, "click")]
        assert not any(len(state.hidden) for state in store.users(["u", "other0", "other1"]))

    def test_racing_writers_count_each_event_once(self, store, opener):
        events = [event(n, user=f"u{n % 7}") for n in range(300)]

        def send(_):
            with closing(opener()) as own:
                return sum(sum(own.add_events(events[at : at + 10])) for at in range(0, 300, 10))

        with ThreadPoolExecutor(4) as pool:
            assert sum(pool.map(send, range(4))) == 300
        assert stored(store.events()) == sorted(events, key=repr)

    @pytest.mark.parametrize("seed", range(3))
    def test_user_state_matches_a_replay_by_event_time(self, store, seed):
        """Events arrive in any order, with ties and retries, and the older half then expires."""
        draw, kinds = random.Random(seed), ["save", "save", "save", "unsave", "hide", "unhide", "click"]
        events = [
            event(n, draw.choice(kinds), draw.choice("abc"), str(draw.randrange(60)), draw.randrange(40) / 4)
            for n in range(900)
        ]

        def check(sent, saved_since=0):
            for user, state in zip("abcz", store.users(list("abcz")), strict=True):
                held = {"save": {}, "hide": {}}
                for one in sorted(sent, key=lambda one: one.ts):
                    if one.user_id == user and one.type != "click":
                        held[one.type.removeprefix("un")].pop(one.item_id, None)
                        if one.type in held:
                            held[one.type][one.item_id] = one.ts
                saves = [key_of(item) for item, ts in held["save"].items() if ts >= saved_since]
                assert state.saves.tolist() == saves[-RECENT_SAVES:]
                assert sorted(state.hidden.tolist()) == sorted(map(key_of, held["hide"]))

        end = 0
        while end < len(events):
            start, end = end, end + draw.choice([1, 2, 30, 100])
            store.add_events(events[start:end] + draw.sample(events[:start], min(start, 5)))
            check(events[:end])
        for before in (5, 9, 11):
            store.expire(before)
            check(events, before)

    def test_the_largest_batches_of_one_user_are_kept_and_undone(self, store):
        for kind in ("hide", "save"):
            assert all(store.add_events([event(f"{kind}{n}", kind, item=str(n)) for n in range(10_000)]))
        for kind in ("unhide", "unsave"):
            store.add_events([event(f"{kind}{n}", kind, item=str(n)) for n in range(30, 10_000)])
        (state,), left = store.users(["u"]), [key_of(str(n)) for n in range(30)]
        assert (state.saves.tolist(), sorted(state.hidden.tolist())) == (left[-RECENT_SAVES:], sorted(left))

    def test_nothing_is_left_of_a_user_whose_saves_expired_or_who_was_erased(self, store):
        store.add_events([event(1), event(2, "unhide"), event(3, "hide", "erased"), event(4, user="erased")])
        store.erase("erased", 150.0)
        store.expire(200.0)
        assert stored(store.marks()) == [] and len(store.users(["u"])[0].saves) == 0

    def test_an_append_that_is_made_once_can_be_retried(self, store):
        store.append("counts", [("a", b"1")], once=True)
        before = store.read("counts")
        store.append("counts", [("a", b"1"), ("b", b"2")], once=True)
        assert store.read("counts")[0] == before[0]
        assert [entry.body for entry in store.read("counts", before[0].sequence)] == [b"2"]

    def test_an_erased_user_stays_erased(self, store):
        store.add_events([event(1, "hide"), event(2, user="other")])
        store.add_lists([listed(), listed("other")])
        store.erase("u", 200.0)
        later = 201.0 + ERASURE_QUIET_SECONDS
        assert store.add_events([event(1, "hide", ts=later), event(3, "hide", ts=250.0)]) == [False, False]
        store.add_lists([listed(ts=199.0), listed(ts=201.0)])
        assert (stored(store.events()), stored(store.lists())) == (
            [event(2, user="other")],
            [listed("other")],
        )
        assert len(store.users(["u"])[0].hidden) == 0
        assert store.add_events([event(4, ts=later)]) == [True]

    def test_erasure_holds_anywhere_in_the_largest_batch(self, store):
        store.erase("u7", 200.0)
        events = [event(n, "click", f"u{n % 11}") for n in range(10_000)]
        assert store.add_events(events) == [one.user_id != "u7" for one in events]

    def test_erasure_reaches_through_a_long_log(self, store):
        for start in range(0, 20_000, 5_000):
            store.add_lists([listed(f"u{n % 50}", request_id=str(n)) for n in range(start, start + 5_000)])
        store.erase("u7", 200.0)
        users = [record.user_id for record in chain.from_iterable(store.lists())]
        assert len(users) == 19_600 and "u7" not in users

    def test_expiry_keeps_newer_records_and_what_was_hidden(self, store):
        store.add_events([event(1, "hide", ts=10.0), event(2, ts=30.0)])
        store.add_lists([listed(ts=10.0), listed(ts=30.0)])
        store.expire(20.0)
        assert (stored(store.events()), stored(store.lists())) == ([event(2, ts=30.0)], [listed(ts=30.0)])
        assert store.users(["u"])[0].hidden.tolist() == [key_of("i")]

    def test_a_journal_keeps_the_latest_entry_for_each_key_in_order(self, store):
        store.append("t", [("a\0x", b"1"), ("a\0y", b"\0\xff"), ("c", b"")])
        store.append("t", [("a\0x", b"4")])
        store.append("other", [("a\0x", b"5")])
        entries = store.read("t")
        assert [entry[1:] for entry in entries] == [("a\0y", b"\0\xff"), ("c", b""), ("a\0x", b"4")]
        assert store.read("t", entries[0].sequence, 1) == [entries[1]]
        assert store.read("t", entries[-1].sequence) == []

    def test_a_long_journal_reads_back_in_order(self, store):
        store.append("t", [(str(n), b"") for n in range(5_000)])
        assert [entry.key for entry in read_all(store, "t")] == list(map(str, range(5_000)))

    def test_a_squash_leaves_none_of_a_long_journal(self, store):
        store.append("t", [(str(n), b"") for n in range(100)])
        store.append("other", [("a", b"kept")])
        store.squash("t", store.read("t")[-2].sequence, b"sum")
        assert [entry.body for entry in store.read("t") + store.read("other")] == [b"sum", b"", b"kept"]

    def test_a_stale_squash_changes_nothing(self, store):
        store.append("t", [(key, key.encode()) for key in "abcd"])
        _, second, third, _ = store.read("t")
        store.squash("t", third.sequence, b"abc")
        store.squash("t", second.sequence, b"ab")
        assert [entry.body for entry in store.read("t")] == [b"abc", b"d"]


FIRST_FORMAT = """
CREATE TABLE lists (id INTEGER PRIMARY KEY, user INTEGER, ts REAL, body BLOB);
CREATE INDEX lists_by_user ON lists (id >> 13, user);
CREATE TABLE events (id INTEGER PRIMARY KEY, user INTEGER, ts REAL, body BLOB);
CREATE INDEX events_by_user ON events (id >> 13, user);
CREATE TABLE seen (fingerprint TEXT PRIMARY KEY, ts REAL) WITHOUT ROWID;
CREATE TABLE users (user INTEGER PRIMARY KEY, saves TEXT, hidden TEXT);
CREATE TABLE erased (user INTEGER PRIMARY KEY, until REAL);
CREATE TABLE journal (topic TEXT, sequence INTEGER, key TEXT, body BLOB, UNIQUE (topic, sequence), UNIQUE (topic, key));
INSERT INTO journal VALUES ('t', 1, 'k', x'01');
PRAGMA user_version = 1; PRAGMA journal_mode = WAL;
"""


class TestSqlite(StoreContract):
    @pytest.fixture(params=[inbox.FULL, 25], ids=["waiting", "filed"])
    def opener(self, tmp_path, request, monkeypatch):
        monkeypatch.setattr(inbox, "FULL", request.param)
        return lambda: open_store(tmp_path, Settings())

    def test_an_erased_id_is_in_no_file(self, store, tmp_path):
        for n in range(140):
            store.add_events([event(n, user="someone-in-particular"), event(f"other{n}")])
        store.add_lists([listed("someone-in-particular")])
        store.erase("someone-in-particular", 200.0)
        assert not any(b"someone-in-particular" in file.read_bytes() for file in tmp_path.iterdir())

    def test_only_the_owner_can_read_a_new_or_an_older_store(self, store, opener, tmp_path):
        def modes():
            return {file.name: file.stat().st_mode & 0o777 for file in tmp_path.glob("store.sqlite*")}

        store.add_events([event(1)])
        private = dict.fromkeys(["store.sqlite", "store.sqlite-wal", "store.sqlite-shm"], 0o600)
        assert modes() == private
        for name in private:
            (tmp_path / name).chmod(0o644)
        opener().close()
        assert modes() == private

    def test_workers_that_take_turns_match_a_plain_replay(self, store, opener):
        draw, seen, kept, erased = random.Random(2), {}, {}, set()
        with closing(opener()) as other:
            for turn in range(250):
                worker, luck = draw.choice([store, other]), draw.random()
                if luck < 0.03:
                    erased.add(user := f"u{draw.randrange(20)}")
                    worker.erase(user, 0.0)
                    kept = {name: one for name, one in kept.items() if one.user_id != user}
                elif luck < 0.06:
                    worker.expire(turn - 40)
                    seen = {name: ts for name, ts in seen.items() if ts >= turn - 40}
                    kept = {name: one for name, one in kept.items() if name in seen}
                numbers = [draw.randrange(600) for _ in range(draw.randrange(8))]
                batch, expected = (
                    [event(n, user=f"u{draw.randrange(20)}", ts=float(turn)) for n in numbers],
                    [],
                )
                for one in batch:
                    expected.append(one.event_id not in seen and one.user_id not in erased)
                    seen.setdefault(one.event_id, one.ts)
                    kept |= {one.event_id: one} if expected[-1] else {}
                assert worker.add_events(batch) == expected
        assert stored(store.events()) == sorted(kept.values(), key=repr)

    def test_a_failed_batch_is_not_remembered(self, store, tmp_path):
        with closing(sqlite3.connect(tmp_path / "store.sqlite", isolation_level=None)) as db:
            db.execute("CREATE TRIGGER broken BEFORE INSERT ON users BEGIN SELECT raise(FAIL, 'no'); END")
            with pytest.raises(Unavailable):
                store.add_events([event(n) for n in range(30)])
            db.execute("DROP TRIGGER broken")
        assert store.add_events([event(n) for n in range(30)]) == [True] * 30

    def test_events_that_are_filed_during_a_read_come_once(self, store):
        for start, end in ((0, 30), (30, 40)):
            store.add_events([event(n) for n in range(start, end)])
        first = next(reading := store.events())
        store.expire(0.0)
        assert stored([first, *reading]) == sorted(map(event, range(40)), key=repr)


def test_a_sqlite_store_of_the_first_format_opens_whole(tmp_path):
    path, hide, user = tmp_path / "store.sqlite", event(1, "hide"), key_of("u")
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(FIRST_FORMAT)
        db.execute("INSERT INTO events VALUES (1, ?, 100, ?)", (user, encode(hide)))
        db.execute("INSERT INTO lists VALUES (1, ?, 100, ?)", (user, encode(listed())))
        db.execute("INSERT INTO seen VALUES (?, 100)", (hide.fingerprint(),))
        db.execute("INSERT INTO users VALUES (?, '', ?)", (user, hide.item_digits()))
        db.execute("INSERT INTO erased VALUES (?, 500)", (key_of("gone"),))
    before = path.read_bytes()
    with closing(SqliteStore(path, 1, read_only=True)) as store:
        assert store.read("t") == [(1, "k", b"\1")]
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)
    with closing(SqliteStore(path, 1)) as store:
        assert store.add_events([hide, event(2, user="gone"), event(3)]) == [False, False, True]
        assert (stored(store.events()), stored(store.lists())) == ([hide, event(3)], [listed()])
        assert store.users(["u"])[0].hidden.tolist() == [key_of("i")]
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (3,)
        db.execute("PRAGMA user_version = 4")
    with pytest.raises(InputError, match="upgrade evenrank"):
        SqliteStore(path, 1)


class TestRedis(StoreContract):
    @pytest.fixture
    def opener(self, tmp_path, redis_server):
        return lambda: open_store(tmp_path, Settings(redis_url=redis_server.url))

    @pytest.mark.parametrize("kind", ["hide", "save"])
    def test_what_redis_writes_for_one_users_batch_is_linear(self, store, redis_server, kind):
        """The append-only file gets every write that a script makes, so its growth measures the work."""

        def growth(size):
            before = redis_server.client.info("persistence")["aof_current_size"]
            store.add_events([event(f"{size}/{n}", kind, str(size), str(n)) for n in range(size)])
            return redis_server.client.info("persistence")["aof_current_size"] - before

        assert growth(4_000) < 4.2 * growth(1_000)


def test_a_stopped_redis_is_reported_with_its_remedy(tmp_path):
    with pytest.raises(Unavailable, match="check that it is running"):
        open_store(tmp_path, Settings(redis_url=f"redis://127.0.0.1:{free_port()}"))
