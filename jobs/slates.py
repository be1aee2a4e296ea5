"""Focal items and their lists in bulk, for the jobs that go through a catalog."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from evenrank.catalog.keys import Rows
from evenrank.catalog.table import ItemTable
from evenrank.engine.pipeline import Engine
from evenrank.engine.queries import Query
from evenrank.engine.slate import Slate
from evenrank.errors import UnknownItem
from evenrank.storage.records import NOBODY

AT_ONCE = 32


class Sample:
    """A uniform sample from one scan of a catalog: the `size` items that get the lowest random draws."""

    def __init__(self, size: int, seed: int = 0) -> None:
        self._size, self._random = size, np.random.default_rng(seed)
        self._lowest: list[tuple[float, str]] = []

    def add(self, table: ItemTable, rows: Rows) -> None:
        size, lowest, draws = self._size, self._lowest, self._random.random(len(rows))
        low = np.flatnonzero(draws < (lowest[-1][0] if len(lowest) == size else 1))
        if len(low) > size:
            low = low[np.argpartition(draws[low], size)[:size]]
        lowest += zip(draws[low].tolist(), table.ids.texts(rows[low]), strict=True)
        self._lowest = sorted(lowest)[:size]

    def ids(self) -> list[str]:
        """In random order."""
        return [item_id for _, item_id in self._lowest]


def sample_ids(parts: Iterable[tuple[ItemTable, Rows]], size: int, seed: int = 0) -> list[str]:
    sample = Sample(size, seed)
    for table, rows in parts:
        sample.add(table, rows)
    return sample.ids()


def slates_of(
    engine: Engine, focal_ids: Iterable[str], options: dict[str, Any], now: float, at_once: int = AT_ONCE
) -> Iterator[Slate]:
    """Each item's list for an unknown shopper. An item that was deleted meanwhile has none."""
    waiting = iter(focal_ids)
    while queries := [Query(item_id=item_id, **options) for item_id in islice(waiting, at_once)]:
        for outcome in engine.related_to_each(queries, now, [NOBODY] * len(queries)):
            if isinstance(outcome, Slate):
                yield outcome
            elif not isinstance(outcome, UnknownItem):
                raise outcome
