"""What every store must do. A store joins by subclassing StoreContract with an `opener` fixture."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain

import pytest

from retrieval.keys import key_of
from service.settings import Settings
from service.stores.base import open_store, read_all
from service.stores.records import ERASURE_QUIET_SECONDS, RECENT_SAVES, Event, ListRecord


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

    def test_user_state_matches_a_plain_replay(self, store):
        draw = random.Random(1)
        events = [
            event(n, draw.choice(["save", "hide", "click"]), draw.choice("abc"), str(n)) for n in range(500)
        ]
        for at in range(0, 500, 125):
            store.add_events(events[at : at + 125])
        for user, state in zip("abcz", store.users(list("abcz")), strict=True):
            saves, hidden = (
                [key_of(e.item_id) for e in events if (e.user_id, e.type) == (user, kind)]
                for kind in ("save", "hide")
            )
            assert (state.saves.tolist(), state.hidden.tolist()) == (saves[-RECENT_SAVES:], hidden)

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

    def test_a_stale_squash_changes_nothing(self, store):
        store.append("t", [(key, key.encode()) for key in "abcd"])
        _, second, third, _ = store.read("t")
        store.squash("t", third.sequence, b"abc")
        store.squash("t", second.sequence, b"ab")
        assert [entry.body for entry in store.read("t")] == [b"abc", b"d"]


class TestSqlite(StoreContract):
    @pytest.fixture
    def opener(self, tmp_path):
        return lambda: open_store(tmp_path, Settings())

    def test_an_erased_id_is_in_no_file(self, store, tmp_path):
        store.add_events([event(1, user="someone-in-particular")])
        store.add_lists([listed("someone-in-particular")])
        store.erase("someone-in-particular", 200.0)
        assert not any(b"someone-in-particular" in file.read_bytes() for file in tmp_path.iterdir())


class TestRedis(StoreContract):
    @pytest.fixture
    def opener(self, tmp_path, redis_server):
        return lambda: open_store(tmp_path, Settings(redis_url=redis_server.url))
