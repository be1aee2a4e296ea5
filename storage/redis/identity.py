"""The Redis store's identity, and reads and writes that are refused once it has gone.

Every bucket holds a copy, so the loss of one shard's data shows too. A copy that ends in `?` is provisional:
the identity is still being written, or the store is being moved.
"""

import secrets
from collections.abc import Sequence
from typing import Any

from evenrank.errors import InputError, Unavailable
from evenrank.storage.redis.connections import Address
from evenrank.storage.redis.keys import Bucket
from evenrank.storage.redis.nodes import Call, Nodes
from evenrank.storage.redis.topology import Shard

_KEY, _PROVISIONAL = "identity", "?"


class IdentifiedNodes:
    def __init__(self, nodes: Nodes, buckets: Sequence[Bucket]) -> None:
        self._nodes, self._buckets = nodes, buckets
        self._shards: list[Shard] = []
        self._checks: dict[Address, Call] = {}
        self._expected = ""  # nothing is checked before `establish`
        self.identity = next(filter(None, self._copies()), "").removesuffix(_PROVISIONAL)  # empty if none

    def _copies(self) -> list[str]:
        copies = self._nodes.read([bucket.call("GET", _KEY) for bucket in self._buckets])
        return [copy.decode() if copy else "" for copy in copies]

    def _set(self, copy: str, *options: str) -> None:
        self._nodes.write([one.call("SET", _KEY, copy, *options) for one in self._buckets], repeatable=True)
        self._expect(copy)

    def _expect(self, copy: str) -> None:
        self._expected, self.identity = copy, copy.removesuffix(_PROVISIONAL)

    def establish(self, accept_gaps: bool = False) -> None:
        """Gives the store an identity if it has none. Several processes may do so at once."""
        copies = self._copies()
        final = next((copy for copy in copies if copy and not copy.endswith(_PROVISIONAL)), "")
        if final and set(copies) == {final}:
            self._expect(final)
        elif final:
            # No copy is made final before all are written, so one that is still missing has been lost.
            if not accept_gaps and set(self._copies()) - {final, final + _PROVISIONAL}:
                raise InputError(
                    "part of this Redis cluster has lost its data, so deleted items and hidden ones could come "
                    "back; restore it, or run `evenrank adopt-store` with these settings to go on without"
                )
            self._set(final)
        else:
            first, proposed = self._buckets[0], self.identity or secrets.token_hex(8)
            calls = [first.call("SET", _KEY, proposed + _PROVISIONAL, "NX"), first.call("GET", _KEY)]
            chosen = self._nodes.write(calls, repeatable=True)[1].decode().removesuffix(_PROVISIONAL)
            self._set(chosen + _PROVISIONAL, "NX")
            self._set(chosen)

    def suspend(self) -> None:
        """Until `establish`, only this process can use the store."""
        self._set(self.identity + _PROVISIONAL)

    def remove(self) -> None:
        self._nodes.write([bucket.call("DEL", _KEY) for bucket in self._buckets], repeatable=True)

    def read(self, calls: Sequence[Call]) -> list[Any]:
        """The identity is read last, so a loss before or during the reads is seen."""
        replies = self._nodes.read([*calls, *self._checks_for(calls)])
        self._require_same(replies[len(calls) :])
        return replies[: len(calls)]

    def write(self, calls: Sequence[Call], repeatable: bool = False) -> list[Any]:
        self._require_same(self._nodes.read(self._checks_for(calls)))
        return self._nodes.write(calls, repeatable=repeatable)

    def verify(self) -> None:
        self._require_same(self._nodes.read(list(self._checks_by_primary().values())))

    def _checks_by_primary(self) -> dict[Address, Call]:
        """A read of one copy on each shard."""
        if (shards := (topology := self._nodes.topology).shards) is not self._shards:
            self._checks = {topology.owners[one.slot].primary: one.call("GET", _KEY) for one in self._buckets}
            self._shards = shards
        return self._checks

    def _checks_for(self, calls: Sequence[Call]) -> list[Call]:
        checks, owners = self._checks_by_primary(), self._nodes.topology.owners
        primaries = {owners[slot].primary for slot, _ in calls}
        return [checks[primary] for primary in primaries if primary in checks]

    def _require_same(self, copies: list[bytes | None]) -> None:
        if self._expected and any(copy != self._expected.encode() for copy in copies):
            raise Unavailable(
                "Redis has been emptied or replaced, or its store is being moved; restore its data, or "
                "run `evenrank adopt-store` and restart the service to go on without"
            )
