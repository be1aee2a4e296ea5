"""What the workers tell each other through the store's journals: item changes, models and experiments."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec

from retrieval.changes import Change
from retrieval.errors import InputError
from service.model import Model
from service.stores.base import Entry, Store, read_all
from service.stores.contract import CONTROL as CONTROL
from service.stores.contract import COUNTS as COUNTS
from service.stores.contract import ITEMS as ITEMS

KEPT_MODELS = 3
CHANGES_AT_ONCE = 250  # more would keep requests waiting, and leave a worker's memory in pieces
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


def read_model(store: Store, name: str) -> Model | None:
    entries = store.read(f"model/{name}") if name else []
    return Model.decode(name, entries[0].body) if entries and entries[0].body else None


def publish_model(store: Store, model: Model) -> None:
    store.append(f"model/{model.name}", [("arrays", model.encode())])
    before = read_control(store).models
    _set_models(store, before, (*before, model.name)[-KEPT_MODELS:])


def roll_back_model(store: Store) -> str:
    """Returns the name of the model now in use, or "" for none."""
    before = read_control(store).models
    if len(before) < 2:
        raise InputError("there is no earlier model to roll back to")
    _set_models(store, before, before[:-1])
    return before[-2]


def _set_models(store: Store, before: tuple[str, ...], after: tuple[str, ...]) -> None:
    store.append(CONTROL, [("models", msgspec.json.encode(after))])
    for name in set(before) - set(after) - {""}:
        store.append(f"model/{name}", [("arrays", b"")])
