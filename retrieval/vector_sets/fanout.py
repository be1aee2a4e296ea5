"""One request's searches of the shards, and the items that they find."""

import time
from collections import defaultdict
from collections.abc import Iterable
from math import inf, sqrt
from operator import itemgetter
from typing import Any

from evenrank.errors import Unavailable
from evenrank.retrieval.source import Depth
from evenrank.retrieval.vector_sets.layout import Partition, require_state
from evenrank.storage.redis.nodes import Call, Nodes

EXACT_SET = 1_000  # a set up to this size is scanned, which is as quick as a walk of its HNSW graph
EFFORT = 100  # the candidates that a walk keeps (EF)
FILTER_EFFORT = 1_000  # the items that a filtered walk may try before the set is scanned instead
INLINE_COUNT = 100  # up to this count a search is quicker than handing it to one of Redis's threads
Shortlists = dict[int, tuple[list[bytes], bool]]  # a group's nearest items, and whether it has further ones


class Fanout:
    def __init__(
        self, nodes: Nodes, parts: list[Partition], sizes: list[list[int]], timeout: float, strict: bool
    ) -> None:
        """`sizes` are by partition and group. If `strict`, a shard that fails raises Unavailable."""
        self._nodes, self._parts, self._sizes = nodes, parts, sizes
        self._timeout, self._strict = timeout, strict
        self._deadline = time.monotonic() + timeout
        self._last_search = self._deadline - timeout / 5  # leaves time to fetch the items that were found
        self.records: dict[bytes, bytes | None] = {}  # by element; None for an item that does not exist
        self.degraded = False

    @property
    def expired(self) -> bool:
        return not self._strict and time.monotonic() > self._last_search

    def _read(self, calls: list[Call], deadline: float, slow: bool = False) -> list[Any]:
        if self._strict:
            return self._nodes.read(calls, self._timeout)
        replies, complete = self._nodes.read_available(calls, self._timeout, deadline, slow)
        self.degraded |= not complete
        return replies

    def fetch(self, elements: Iterable[bytes]) -> None:
        """Adds to `records`, except the items of a shard that does not answer."""
        wanted, count = defaultdict(list), len(self._parts)
        for element in set(elements).difference(self.records):
            wanted[int(element, 16) % count].append(element)
        calls = [self._parts[at].get(fields) for at, fields in wanted.items()]
        for fields, reply in zip(wanted.values(), self._read(calls, self._deadline), strict=True):
            if reply:
                require_state(reply[0])
                self.records.update(zip(fields, reply[1:], strict=True))

    def require(self, elements: list[bytes]) -> list[bytes | None]:
        """Their records, with None for an item that does not exist. Raises Unavailable if a shard does not say."""
        self.fetch(elements)
        if not all(element in self.records for element in elements):
            raise Unavailable("no node of the shard that holds this item answers; try again shortly")
        return [self.records[element] for element in elements]

    def searches(self, vector: bytes, depth: int, filters: dict[int, str]) -> dict[tuple[int, int], Call]:
        """The VSIM for each partition and group."""
        count, calls = self._count(depth), {}
        for group, expression in filters.items():
            query: tuple[Any, ...] = "FP32", vector, "WITHSCORES", "COUNT", count
            walk: tuple[Any, ...]
            if expression:  # a filtered walk goes on until it has EF items that pass
                scan, walk = (*query, "FILTER", expression), ("EF", 2 * count, "FILTER-EF", FILTER_EFFORT)
            else:
                scan = (*query, "NOTHREAD") if count <= INLINE_COUNT else query
                walk = "EF", max(EFFORT, count)
            small = max(count, 2 * FILTER_EFFORT if expression else EXACT_SET)
            for at, part in enumerate(self._parts):
                if size := self._sizes[at][group]:
                    how = ("TRUTH",) if size <= small else walk
                    calls[at, group] = part.slot, ("VSIM", part.sets[group], *scan, *how)
        return calls

    def _count(self, depth: int) -> int:
        """Items are spread at random, so a partition seldom holds much more than its share of the nearest."""
        share = depth / len(self._parts)
        return min(depth, int(share + 3 * sqrt(share)) + 2)

    def nearest(self, vector: bytes, depth: Depth, filters: dict[int, str]) -> Shortlists:
        """The items of each of those groups that pass its expression and are within the depth."""
        count, calls = self._count(max(depth)), self.searches(vector, max(depth), filters)
        slow = count > INLINE_COUNT or any(filters.values())
        replies = dict(zip(calls, self._read(list(calls.values()), self._last_search, slow), strict=True))
        # A walk that ends early has not shown that there is nothing more to find. A scan does.
        scans = {
            place: (slot, (*(word for word in command if word != "NOTHREAD"), "TRUTH"))
            for place, (slot, command) in calls.items()
            if replies[place] is not None and len(replies[place]) < 2 * count and command[-1] != "TRUTH"
        }
        if scans:
            scanned = zip(scans, self._read(list(scans.values()), self._last_search, True), strict=True)
            replies |= {place: reply for place, reply in scanned if reply is not None}

        scored: dict[int, list[tuple[float, bytes]]] = {group: [] for group in filters}
        horizons = dict.fromkeys(filters, -inf)  # beyond it, a partition may hold items that it did not name
        for (_, group), reply in replies.items():
            if reply:
                scored[group] += zip(map(float, reply[1::2]), reply[::2], strict=True)
                if len(reply) >= 2 * count:
                    horizons[group] = max(horizons[group], float(reply[-1]))
        scores = sorted(score for pairs in scored.values() for score, _ in pairs)
        least_overall = scores[-depth.overall] if len(scores) > depth.overall else -inf
        shortlists = {}
        for group, pairs in scored.items():
            pairs.sort(key=itemgetter(0), reverse=True)
            # One item beyond the overall depth shows that the group has no more within it.
            length = min(max(depth), max(depth.each, 1 + sum(score >= least_overall for score, _ in pairs)))
            best = [element for score, element in pairs[:length] if score >= horizons[group]]
            shortlists[group] = best, len(best) < len(pairs) or horizons[group] > -inf
        return shortlists
