"""Copies one store into a Redis store. Every step can be repeated, so an interrupted copy is run again."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeVar

import msgspec
from tqdm import tqdm

from retrieval.data_folder import Release
from service.stores import journals
from service.stores.base import Store, read_all
from service.stores.records import Remnant
from service.stores.redis_server import ServerStore
from service.stores.shared_counts import stored_counts

BATCH = 1_000
Row = TypeVar("Row")
_REMNANTS: dict[Remnant, str] = {"erased": "erasures", "seen": "event ids", "state": "users' states"}


class Movable(Store, Protocol):
    def remnants(self, kind: Remnant) -> Iterator[list[tuple[Any, Any]]]: ...


def copy_store(
    source: Movable, target: ServerStore, release: Release, half_life_hours: float
) -> dict[str, int]:
    """Returns how many of each thing there were."""
    copied: Counter[str] = Counter()
    with tqdm(desc="Moving feedback", unit=" records", delay=1, mininterval=1) as progress:

        def counted(name: str, parts: Iterator[Sequence[Row]]) -> Iterator[Sequence[Row]]:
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
        for kind, name in _REMNANTS.items():
            for pairs in counted(name, source.remnants(kind)):
                target.restore(kind, pairs)
        # They get new sequence numbers, so those that the release has passed over must stay behind.
        changes = list(journals.pending_changes(source, Release("", 0, release.replaced)))
        for some in counted("item changes", iter([changes])):
            journals.write_changes(target, some)

    models = [name for name in journals.read_control(source).models if name]
    for topic in (*(f"model/{name}" for name in models), journals.CONTROL):
        target.append(topic, [(entry.key, entry.body) for entry in read_all(source, topic)])
    if (counts := stored_counts(source, half_life_hours)).position:
        target.append(journals.COUNTS, [("moved", msgspec.msgpack.encode(counts.exposure.whole()))])
    return {**copied, "models": len(models)}
