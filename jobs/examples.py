"""Training examples: each logged row with the features that it had when it was shown."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evenrank.catalog.keys import ABSENT, Keys, Rows
from evenrank.catalog.protocol import Catalog
from evenrank.engine.model import ItemHistory
from evenrank.jobs.training_log import TrainingLog, spans
from evenrank.ranking.arrays import Floats, Vectors
from evenrank.ranking.engagement import FEATURES, Context, Shown, features, taste

LISTS_AT_ONCE, REMOTE_LISTS_AT_ONCE = 5_000, 50


class Examples(NamedTuple):
    features: NDArray[np.float32]
    places: NDArray[np.int8]  # indices into POSITION_STARTS
    actions: NDArray[np.int8]
    groups: NDArray[np.int8]
    lists: Rows


class _Lists(NamedTuple):
    times: Floats
    focal_rows: Rows
    starts: Rows  # where each list's items begin


class _Saves(NamedTuple):
    """The recent saves of each list's user, laid end to end."""

    starts: Rows
    keys: Keys
    rows: Rows


def stacked(parts: Iterable[Examples]) -> Examples:
    return Examples._make(map(np.concatenate, zip(*parts, strict=True)))


def examples(log: TrainingLog, catalog: Catalog, history: ItemHistory, lists: range) -> Iterator[Examples]:
    """Some at a time. Items that have left the catalog have no features, and are left out."""
    step = REMOTE_LISTS_AT_ONCE if catalog.remote else LISTS_AT_ONCE
    for start in lists[::step]:
        yield _batch(log, catalog, history, np.arange(start, min(start + step, lists.stop)))


def _batch(log: TrainingLog, catalog: Catalog, history: ItemHistory, lists: Rows) -> Examples:
    logged = np.arange(log.starts[lists[0]], log.starts[lists[-1] + 1])
    first_save, end_save = log.first_save[lists], log.end_save[lists]
    keys, saved_keys = (
        log.keys[log.shown.items[logged]],
        log.keys[log.saved_items[spans(first_save, end_save)]],
    )
    table, found = catalog.gather(np.concatenate((keys, saved_keys, log.keys[log.focal_items[lists]])))
    rows, saved_rows, focal_rows = np.split(found, [len(keys), len(keys) + len(saved_keys)])
    known = rows != ABSENT
    logged, keys, rows = logged[known], keys[known], rows[known]
    starts = np.searchsorted(logged, log.starts[lists[0] : lists[-1] + 2])
    shown = Shown(
        rows, keys, log.shown.relevance[logged], table.numbers("created_at", rows), history.index.rows(keys)
    )
    saves = _Saves(np.append(0, np.cumsum(end_save - first_save)), saved_keys, saved_rows)
    matrix = _features(
        _Lists(log.times[lists], focal_rows, starts),
        shown,
        saves,
        history.rates,
        table.vectors.array,
        catalog.tone_directions,
    )
    places, actions = log.shown.places[logged], log.shown.actions.take(logged, axis=0)
    return Examples(matrix, places, actions, table.groups.array[rows], np.repeat(lists, np.diff(starts)))


@njit(cache=True, nogil=True)
def _features(
    lists: _Lists,
    shown: Shown,
    saves: _Saves,
    rates: NDArray[np.float32],
    vectors: Vectors,
    tone_directions: Vectors,
) -> NDArray[np.float32]:
    """The features that serving computes, for one list after another."""
    matrix = np.empty((len(shown.rows), len(FEATURES)), np.float32)
    for at, now in enumerate(lists.times):
        own = slice(lists.starts[at], lists.starts[at + 1])
        saved = slice(saves.starts[at], saves.starts[at + 1])
        items = Shown(
            shown.rows[own], shown.keys[own], shown.relevance[own], shown.created[own], shown.rate_rows[own]
        )
        liked = taste(vectors, saves.rows[saved], tone_directions)
        matrix[own] = features(
            items, Context(now, lists.focal_rows[at], liked, saves.keys[saved]), vectors, rates
        )
    return matrix
