"""Publishing models through the store, and rolling them back."""

import msgspec

from evenrank.engine.model import Model
from evenrank.errors import InputError
from evenrank.storage.contract import CONTROL, Store
from evenrank.storage.journals import read_control

KEPT_MODELS = 3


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
