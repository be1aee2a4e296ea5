"""What the workers tell each other through the store's journals: item changes, models and experiments."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec

from evenrank.catalog.changes import Change
from evenrank.storage.contract import CONTROL, ITEMS, Entry, Store, read_all

CHANGES_AT_ONCE = 250  # more would keep requests waiting, and fragment a worker's memory
_STOPPED = "stopped/"


def write_changes(store: Store, changes: Sequence[Change]) -> None:
    entries = [(f"{change.item_id}\0{change.field}", msgspec.json.encode(change.value)) for change in changes]
    store.append(ITEMS, entries)


def as_changes(entries: Iterable[Entry]) -> Iterator[Change]:
    for sequence, key, body in entries:
        item_id, _, field = key.partition("\0")
        yield Change(item_id, field, msgspec.json.decode(body), sequence)


def changes_after(store: Store, sequence: int) -> Iterator[Change]:
    return as_changes(read_all(store, ITEMS, sequence))


@dataclass(frozen=True)
class Control:
    models: tuple[str, ...] = ()  # the one in use last; "" stands for no model
    stopped: frozenset[str] = frozenset()

    @property
    def model(self) -> str:
        return self.models[-1] if self.models else ""


def read_control(store: Store) -> Control:
    values = {entry.key: msgspec.json.decode(entry.body) for entry in read_all(store, CONTROL)}
    stopped = (key.removeprefix(_STOPPED) for key in values if key.startswith(_STOPPED) and values[key])
    return Control(tuple(values.get("models", [""])), frozenset(stopped))


def set_stopped(store: Store, experiment: str, stopped: bool) -> None:
    store.append(CONTROL, [(_STOPPED + experiment, msgspec.json.encode(stopped))])
