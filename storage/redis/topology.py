"""Which node of a cluster holds which slots, as the cluster itself reports it."""

import binascii
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from weakref import WeakSet

import redis

from evenrank.storage.redis.connections import Address, Connections

SLOTS = 16384
PROBE_SECONDS = 0.5
POLL_SECONDS, FAST_POLL_SECONDS = 1.0, 0.1  # between readings of the map; fast while a node is down


def slot_of(tag: str) -> int:
    return binascii.crc_hqx(tag.encode(), 0) % SLOTS


def tag_in(slots: Sequence[int]) -> str:
    """The first hash tag that falls in one of those slots."""
    return next(tag for tag in map(str, count()) if slot_of(tag) in slots)


@dataclass
class Shard:
    primary: Address
    replicas: list[Address] = field(
        default_factory=list
    )  # without those that the cluster has marked as failed
    ranges: list[range] = field(default_factory=list)


def parse_nodes(listing: str, asked: Address) -> list[Shard]:
    """The shards that own slots, from the answer to CLUSTER NODES."""
    shards, followers = {}, []
    for name, place, flags, leader, *rest in map(str.split, listing.splitlines()):
        endpoint, _, names = place.partition(",")
        ip, _, port = endpoint.partition("@")[0].rpartition(":")
        address = names.partition(",")[0] or ip or asked[0], int(port)
        spans = [span.split("-") for span in rest[4:] if not span.startswith("[")]
        if spans:
            shards[name] = Shard(address, [], [range(int(span[0]), int(span[-1]) + 1) for span in spans])
        elif not {"fail", "noaddr", "handshake"} & set(flags.split(",")):
            followers.append((leader, address))
    for leader, address in followers:
        if leader in shards:
            shards[leader].replicas.append(address)
    return sorted(shards.values(), key=lambda shard: shard.ranges[0].start)


class Topology:
    """One server counts as one shard. For a cluster, a thread follows failovers and moving slots."""

    def __init__(self, connections: Connections, clustered: bool) -> None:
        self._connections, self.clustered = connections, clustered
        self.unresponsive: set[Address] = set()  # failed to answer, and have not answered since
        self.offline_replicas: set[Address] = set()  # stopped or still copying, so writes do not wait
        self.shards: list[Shard] = []
        self._adopt([Shard(connections.seed, [], [range(SLOTS)])])
        self._closed = False
        if clustered:
            self._read_map(connections.seed)
        self._start()
        _open.add(self)

    def _start(self) -> None:
        self._wake = threading.Event()
        if self.clustered:
            threading.Thread(target=self._watch, name="cluster-watch", daemon=True).start()

    def _adopt(self, shards: list[Shard]) -> None:
        if shards and shards != self.shards:
            owners = [shards[0]] * SLOTS  # asked for a slot that nobody owns, any node says so
            for shard in shards:
                for span in shard.ranges:
                    owners[span.start : span.stop] = [shard] * len(span)
            self.shards, self.owners = shards, owners

    def addresses(self) -> list[Address]:
        return [address for shard in self.shards for address in (shard.primary, *shard.replicas)]

    def recheck(self, address: Address | None = None) -> None:
        """Read the map of slots again soon, and avoid that node until it answers."""
        if address and self.clustered:
            self.unresponsive.add(address)
        self._wake.set()

    def check_replica(self, replica: Address) -> None:
        """A replica that only hangs does not count as offline: it could come back and be promoted."""
        try:
            role = self._connections.call(replica, PROBE_SECONDS, "ROLE")
            offline = role[0] == b"slave" and role[3] in (b"handshake", b"sync")
        except redis.RedisError as error:
            offline = isinstance(error, redis.ConnectionError)
        (self.offline_replicas.add if offline else self.offline_replicas.discard)(replica)

    def _read_map(self, address: Address) -> None:
        listing = self._connections.call(address, PROBE_SECONDS, "CLUSTER", "NODES")
        self._adopt(parse_nodes(listing.decode(), address))

    def _watch(self) -> None:
        for turn in count():
            self._wake.wait(FAST_POLL_SECONDS if self.unresponsive or self.offline_replicas else POLL_SECONDS)
            if self._closed:
                return self._connections.close()
            self._wake.clear()
            known = self.addresses()
            self.unresponsive.intersection_update(known)
            self.offline_replicas.intersection_update(known)
            for address in list(self.unresponsive):
                with suppress(redis.RedisError):
                    self._connections.call(address, PROBE_SECONDS, "PING")
                    self.unresponsive.discard(address)
            for address in list(self.offline_replicas):
                self.check_replica(address)
            # Nodes take turns, so that one which is cut off cannot keep this process on an old map.
            start = turn % len(known)
            in_turn = [*known[start:], *known[:start], self._connections.seed]
            for address in sorted(in_turn, key=self.unresponsive.__contains__):
                try:
                    self._read_map(address)
                    break
                except redis.RedisError:
                    self.unresponsive.add(address)
        return None

    def close(self) -> None:
        _open.discard(self)
        self._closed = True
        self._wake.set()


def _after_fork() -> None:
    """A child has none of its parent's threads, and must not read its parent's sockets."""
    for topology in _open:
        topology._connections.close()  # redis-py shuts a socket down only in the process that opened it
        topology._start()


_open: WeakSet[Topology] = WeakSet()
os.register_at_fork(after_in_child=_after_fork)
