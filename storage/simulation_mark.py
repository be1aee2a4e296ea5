"""Marks a store that takes simulated traffic, so that its exports are labelled as simulated."""

from evenrank.storage.contract import Store

TOPIC = "simulation"


def mark_simulated(store: Store) -> None:
    store.append(TOPIC, [("simulated", b"1")])


def is_simulated(store: Store) -> bool:
    return bool(store.read(TOPIC, limit=1))
