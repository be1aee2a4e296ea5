"""Exposure counts, shared between workers as a journal of what each has added."""

import os
from collections import defaultdict
from collections.abc import Iterable

import msgspec
import numpy as np

from evenrank.catalog.keys import Keys
from evenrank.engine.exposure import Counts, Exposure, Tally
from evenrank.storage.contract import COUNTS, Entry, Store, read_all

SQUASH_ENTRIES, SQUASH_BYTES = 5_000, 64 << 20  # the journal is summed up when it has grown by either
COUNTS_AT_ONCE = 16  # a busy worker's entries are large
_decode = msgspec.msgpack.Decoder(Counts).decode


class SharedCounts:
    def __init__(self, exposure: Exposure) -> None:
        self.exposure = exposure
        self.position = 0  # in the journal
        self._origin = os.urandom(8).hex()
        self._noted: dict[str, list[Keys]] = defaultdict(list)
        self._unsent: dict[str, Tally] = defaultdict(Tally)
        self._sealed: list[tuple[str, bytes]] = []
        self._counted_at = 0.0
        self._entries = self._bytes = 0

    def count(self, arm: str, keys: Keys, now: float) -> None:
        self.exposure.note(arm, keys, now)
        self._noted[arm].append(keys)
        self._counted_at = now

    def add_up(self) -> None:
        """Afterwards the unsent counts take room for each item, however often it was shown."""
        self.exposure.settle()
        while self._noted:
            arm, parts = self._noted.popitem()
            keys = np.concatenate(parts)
            self._unsent[arm].add(keys, np.ones(len(keys)))

    def outgoing(self, now: float) -> list[tuple[str, bytes]]:
        """Journal entries for what this worker has counted since the last call."""
        self._seal(now)
        entries, self._sealed = self._sealed, []
        return entries

    def _seal(self, now: float) -> None:
        self.add_up()
        unsent, self._unsent = self._unsent, defaultdict(Tally)
        arms = {
            arm: (one.index.keys.values.tobytes(), one.counts.values.tobytes()) for arm, one in unsent.items()
        }
        if arms:
            self._sealed.append(
                (os.urandom(8).hex(), msgspec.msgpack.encode(Counts(self._origin, now, arms)))
            )

    def take_in(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            counts = _decode(entry.body)
            if not counts.origin:
                # A sum replaces all that was counted here, so this worker's later entries count like any other's.
                self._seal(self._counted_at)
                self._origin = os.urandom(8).hex()
            else:
                self._entries, self._bytes = self._entries + 1, self._bytes + len(entry.body)
            if counts.origin != self._origin:
                self.exposure.merge(counts)
            self.position = entry.sequence

    def squash_due(self) -> bool:
        """True once each time that the journal has grown enough."""
        if due := self._entries >= SQUASH_ENTRIES or self._bytes >= SQUASH_BYTES:
            self._entries = self._bytes = 0
        return due


def stored_counts(store: Store, half_life_hours: float) -> SharedCounts:
    counts = SharedCounts(Exposure(half_life_hours))
    counts.take_in(read_all(store, COUNTS, at_once=COUNTS_AT_ONCE))
    return counts


def squash_counts(store: Store, half_life_hours: float) -> None:
    counts = stored_counts(store, half_life_hours)
    store.squash(COUNTS, counts.position, msgspec.msgpack.encode(counts.exposure.whole()))
