"""Copies one store into an empty Redis store."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched

import msgspec
from tqdm import tqdm

from evenrank.engine.shared_counts import stored_counts
from evenrank.storage import journals
from evenrank.storage.contract import COUNTS, ITEMS, Movable, read_all
from evenrank.storage.ownership import MOVE_TOPIC
from evenrank.storage.records import Tombstone
from evenrank.storage.redis.server_store import ServerStore

BATCH = 1_000
LARGE_ENTRIES = 8  # at once, from journals whose entries may be megabytes
_TOMBSTONES: dict[Tombstone, str] = {"erased": "erasures", "seen": "event ids"}


def copy_store(source: Movable, target: ServerStore, half_life_hours: float) -> dict[str, int]:
    """Returns how many of each thing there were."""
    copied: Counter[str] = Counter()
    with tqdm(desc="Moving feedback", unit=" records", delay=1, mininterval=1) as progress:

        def counted[Row](name: str, parts: Iterable[Sequence[Row]]) -> Iterator[Sequence[Row]]:
            copied[name] += 0
            for part in parts:
                for start in range(0, len(part), BATCH):
                    yield (batch := part[start : start + BATCH])
                    copied[name] += len(batch)
                    progress.update(len(batch))

        for events in counted("events", source.events()):
            target.add_events(events)
        for lists in counted("lists", source.lists()):
            target.add_lists(lists)
        for kind, name in _TOMBSTONES.items():
            for pairs in counted(name, source.tombstones(kind)):
                target.restore(kind, pairs)
        for marks in counted("saves and hides", source.marks()):
            target.restore_marks(marks)
        # Entries keep their sequence numbers, as a snapshot names the last one that it holds.
        for topic in set(source.topics()) - {COUNTS, MOVE_TOPIC}:
            at_once = BATCH if topic == ITEMS else LARGE_ENTRIES
            entries = batched(read_all(source, topic, at_once=at_once), at_once, strict=False)
            for some in counted("item changes", entries) if topic == ITEMS else entries:
                target.restore_entries(topic, some)

    if (counts := stored_counts(source, half_life_hours)).position:
        target.append(COUNTS, [("moved", msgspec.msgpack.encode(counts.exposure.whole()))])
    return {**copied, "models": len(list(filter(None, journals.read_control(source).models)))}
