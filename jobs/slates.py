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


def sample_ids(parts: Iterable[tuple[ItemTable, Rows]], size: int, seed: int = 0) -> list[str]:
    """Up to `size` ids, in random order, from one scan of a catalog: those with the lowest random draws."""
    random = np.random.default_rng(seed)
    lowest: list[tuple[float, str]] = []
    for table, rows in parts:
        draws = random.random(len(rows))
        hopeful = np.flatnonzero(draws < (lowest[-1][0] if len(lowest) == size else 1))
        if len(hopeful) > size:
            hopeful = hopeful[np.argpartition(draws[hopeful], size)[:size]]
        lowest += zip(draws[hopeful].tolist(), table.ids.texts(rows[hopeful]), strict=True)
        lowest = sorted(lowest)[:size]
    return [item_id for _, item_id in lowest]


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
