"""The Redis store on a cluster: users, event ids and exposure counts are spread over buckets on all shards."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import chain, compress
from typing import Any

from xxhash import xxh3_64_hexdigest

from evenrank.catalog.keys import key_of
from evenrank.storage.contract import COUNTS, Entry
from evenrank.storage.records import Event, Tombstone
from evenrank.storage.redis import scripts
from evenrank.storage.redis.keys import Bucket, journal_call
from evenrank.storage.redis.nodes import Call, Nodes
from evenrank.storage.redis.server_store import ServerStore
from evenrank.storage.redis.topology import SLOTS, tag_in

BUCKETS = 128  # part of the stored format


class ClusterStore(ServerStore):
    def __init__(self, nodes: Nodes) -> None:
        width = SLOTS // BUCKETS
        super().__init__(nodes, [tag_in(range(start, start + width)) for start in range(0, SLOTS, width)])

    def add_events(self, events: Sequence[Event]) -> list[bool]:
        """A bucket knows only its own users' event ids, so each id is first claimed for one bucket.

        A claim does not say that the event is stored. After a failure between the two steps, a retry finds
        the claim to be its own, and goes on.
        """
        owned = self._claim([(event.fingerprint(), key_of(event.user_id) % BUCKETS) for event in events])
        new = iter(super().add_events(list(compress(events, owned))))
        return [bool(own) and next(new) for own in owned]

    def _claim(self, claims: list[tuple[str, int]]) -> list[int]:
        def call(home: Bucket, some: Sequence[tuple[str, int]]) -> Call:
            return home.script(scripts.CLAIM, ["claims"], chain(*some))

        keys = [int(fingerprint, 16) for fingerprint, _ in claims]
        return self._call_buckets(keys, claims, call, partial(self._redis.write, repeatable=True))

    def _delete_event_ids(self, bucket: Bucket, fingerprints: list[bytes]) -> None:
        calls = [self._bucket(int(one, 16)).call("HDEL", "claims", one) for one in fingerprints]
        self._redis.write(calls, repeatable=True)
        super()._delete_event_ids(bucket, fingerprints)

    def restore(self, kind: Tombstone, pairs: Sequence[tuple[Any, Any]]) -> None:
        if kind == "seen":
            # An id that is still unclaimed has no event, and so no user: it goes to its own bucket.
            owned = self._claim([(key, int(key, 16) % BUCKETS) for key, _ in pairs])
            pairs = list(compress(pairs, owned))
        super().restore(kind, pairs)

    # Every worker writes exposure counts all the time, which would overload the shard with their journal.
    # So the bodies are spread over the buckets, and the journal holds only their names.

    def _store_bodies(self, keys: list[str], bodies: list[bytes]) -> list[bytes]:
        """A retry gets the same names, and so leaves no stray body."""
        names = [xxh3_64_hexdigest(key.encode()).encode() for key in keys]
        calls = [self._body_call("SET", name, body) for name, body in zip(names, bodies, strict=True)]
        self._redis.write(calls, repeatable=True)
        return names

    def _body_call(self, command: str, name: bytes, *arguments: bytes) -> Call:
        return self._bucket(int(name, 16)).call(command, f"counts:{name.decode()}", *arguments)

    def append(self, topic: str, entries: Sequence[tuple[str, bytes]], once: bool = False) -> None:
        if topic == COUNTS:
            names = self._store_bodies([key for key, _ in entries], [body for _, body in entries])
            entries = [(key, name) for (key, _), name in zip(entries, names, strict=True)]
        super().append(topic, entries, once)

    def read(self, topic: str, after: int = 0, limit: int = 1000) -> list[Entry]:
        if topic != COUNTS:
            return super().read(topic, after, limit)
        for _ in range(2):  # a squash may remove bodies between the two steps
            entries = super().read(topic, after, limit)
            bodies = self._redis.read([self._body_call("GET", entry.body) for entry in entries])
            if None not in bodies:
                break
        pairs = zip(entries, bodies, strict=True)
        return [entry._replace(body=body) for entry, body in pairs if body is not None]

    def squash(self, topic: str, through: int, body: bytes) -> None:
        if topic != COUNTS:
            return super().squash(topic, through, body)
        (name,) = self._store_bodies([os.urandom(8).hex()], [body])
        call = journal_call(scripts.SQUASH, topic, (through, name, "report"))
        dropped = self._redis.write([call])[0]
        self._redis.write([self._body_call("UNLINK", name) for name in dropped], repeatable=True)
        return None
