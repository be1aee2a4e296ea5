"""How often each item was shown in each arm, fading with time."""

import threading
from collections import defaultdict

import msgspec
import numpy as np
from numba import njit

from evenrank.catalog.columns import Column
from evenrank.catalog.keys import ABSENT, KeyIndex, Keys, Rows
from evenrank.ranking.arrays import Floats

SAVES, FOCAL = "/saves", "/focal"  # counted like arms: how often an item was saved, and asked about
MAX_ITEMS = 2_000_000  # for each arm; past that, the least shown are forgotten


class Tally:
    def __init__(self) -> None:
        self.index, self.counts, self.total = KeyIndex(), Column.empty(np.float64), 0.0

    def add(self, keys: Keys, amounts: Floats) -> None:
        rows = self.index.place(keys)
        self.counts.reserve(self.index.keys.used)
        self.counts.used = self.index.keys.used
        self.total += _add(self.counts.array, rows, amounts)


class Counts(msgspec.Struct, array_like=True):
    """Counts as they pass between workers. `origin` is empty where they stand for all earlier ones."""

    origin: str
    at: float
    arms: dict[str, tuple[bytes, bytes]]  # keys and amounts


class Exposure:
    def __init__(self, half_life_hours: float) -> None:
        self._half_life = half_life_hours * 3600
        self._arms: dict[str, Tally] = defaultdict(Tally)
        self._noted: dict[str, list[Keys]] = defaultdict(list)
        self._faded_at = 0.0
        self._lock = threading.Lock()  # with a remote catalog, lists are made in threads

    def add(self, arm: str, keys: Keys, now: float, amounts: Floats | None = None) -> None:
        with self._lock:
            self._fade(now)
            self._arms[arm].add(keys, np.ones(len(keys)) if amounts is None else amounts)

    def note(self, arm: str, keys: Keys, now: float) -> None:
        """Like `add`, but the work waits until the counts are next read, and is far less in a batch."""
        with self._lock:
            self._fade(now)
            self._noted[arm].append(keys)

    def settle(self) -> None:
        with self._lock:
            self._settle()

    def _settle(self) -> None:
        while self._noted:
            arm, parts = self._noted.popitem()
            keys = np.concatenate(parts)
            self._arms[arm].add(keys, np.ones(len(keys)))

    def shown(self, arm: str, keys: Keys, now: float) -> tuple[Floats, float]:
        """Those items' counts, and the total over all items."""
        with self._lock:
            self._fade(now)
            self._settle()
            tally = self._arms[arm]
            return _take(tally.counts.array, tally.index.rows(keys)), tally.total

    def of_arm(self, arm: str) -> tuple[Keys, Floats]:
        with self._lock:
            self._settle()
            tally = self._arms[arm]
            return tally.index.keys.values.copy(), tally.counts.values.copy()

    def impressions(self) -> tuple[Keys, Floats]:
        """Each item that was shown, and how often, over all arms."""
        self.settle()
        arms = {"", *self._arms} - {SAVES, FOCAL}
        keys, amounts = map(np.concatenate, zip(*map(self.of_arm, arms), strict=True))
        if len(arms) == 1:
            return keys, amounts
        distinct, owners = np.unique(keys, return_inverse=True)
        return distinct, np.asarray(np.bincount(owners, amounts), np.float64)

    def merge(self, counts: Counts) -> None:
        if not counts.origin:
            self.settle()
            self._arms = defaultdict(Tally)
        weight = 0.5 ** (max(0.0, self._faded_at - counts.at) / self._half_life)
        for arm, (keys, amounts) in counts.arms.items():
            self.add(arm, np.frombuffer(keys, np.int64).copy(), counts.at, np.frombuffer(amounts) * weight)

    def whole(self) -> Counts:
        arms = {
            arm: (tally.index.keys.values.tobytes(), tally.counts.values.tobytes())
            for arm, tally in self._arms.items()
        }
        return Counts("", self._faded_at, arms)

    def _fade(self, now: float) -> None:
        """In steps of under 1%, as each step touches every count."""
        if now - self._faded_at < self._half_life / 100:
            return
        self._settle()
        kept = 0.5 ** ((now - self._faded_at) / self._half_life)
        self._faded_at = now
        for arm, tally in list(self._arms.items()):
            counts = tally.counts.values
            counts *= kept
            tally.total *= kept
            if len(counts) > MAX_ITEMS:
                most = np.argpartition(-counts, MAX_ITEMS // 2)[: MAX_ITEMS // 2]
                self._arms[arm] = Tally()
                self._arms[arm].add(tally.index.keys.values[most], counts[most])
            elif tally.total < 0.01:
                del self._arms[arm]


@njit(cache=True)
def _add(counts: Floats, rows: Rows, amounts: Floats) -> float:
    for at, row in enumerate(rows):
        counts[row] += amounts[at]
    return float(amounts.sum())


@njit(cache=True)
def _take(counts: Floats, rows: Rows) -> Floats:
    return np.array([counts[row] if row != ABSENT else 0.0 for row in rows])
