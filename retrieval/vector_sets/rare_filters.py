"""Caches the items that pass a rare filter. Redis scans whole sets for those, and they suit any focal item."""

from evenrank.catalog.keys import key_of
from evenrank.retrieval.source import Depth
from evenrank.retrieval.vector_sets.fanout import Fanout, Shortlists

MOST_KEPT = 20_000  # filters and items together: a few MB at most


class RareFilters:
    def __init__(self, applied: list[int]) -> None:
        """`applied` is each partition's last live change. The cache is valid until any of them moves on."""
        self.applied = applied
        self._passing: dict[tuple[int, int], list[bytes]] = {}  # by group and expression
        self._kept = 0

    def nearest(self, fanout: Fanout, vector: bytes, depth: Depth, filters: dict[int, str]) -> Shortlists:
        """As `fanout.nearest`, but with no search in a group where all that pass are known."""
        keys = {group: (group, key_of(expression)) for group, expression in filters.items()}
        recalled = {group: self._passing.get(key) for group, key in keys.items()}
        known = {group: (elements, False) for group, elements in recalled.items() if elements is not None}
        found = fanout.nearest(vector, depth, {group: filters[group] for group in filters.keys() - known})
        for group, (elements, more) in found.items():
            if not (more or fanout.degraded):
                self._keep(keys[group], elements)
        return known | found

    def _keep(self, key: tuple[int, int], elements: list[bytes]) -> None:
        if self._kept > MOST_KEPT:
            self._passing, self._kept = {}, 0
        self._passing[key] = elements
        self._kept += 1 + len(elements)
