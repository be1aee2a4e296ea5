"""Applies the journal's item changes to the partitions, once and in order, however many workers try.

A partition's state holds the last change that it has applied. Each write is a compare-and-set on that state.
If a failover loses a write, it loses the new state too, so the changes are simply applied again.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from evenrank.catalog.changes import Change, changed_items, declared
from evenrank.catalog.keys import ABSENT, key_of
from evenrank.catalog.table import FileTones, Item
from evenrank.errors import InputError
from evenrank.logs import get_logger
from evenrank.retrieval.vector_sets.expressions import searchable
from evenrank.retrieval.vector_sets.layout import STATE, Partition, State, file_tone_field, state_of
from evenrank.retrieval.vector_sets.records import FetchedItems, declare_kinds, element_of, pack, place_of
from evenrank.storage.redis.nodes import Call, Nodes

# ARGV is the state expected, then commands, each as its length and its words.
_IF_UNCHANGED = f"""#!lua
if redis.call('HGET', KEYS[1], '{STATE.decode()}') ~= ARGV[1] then return 0 end
local at = 2
while at <= #ARGV do
  local length = tonumber(ARGV[at])
  redis.call(unpack(ARGV, at + 1, at + length))
  at = at + length + 1
end
return 1
"""
log = get_logger(__name__)


def apply_to(
    nodes: Nodes,
    parts: list[Partition],
    table_of: Callable[[Iterable[bytes]], FetchedItems],
    changes: Sequence[Change],
    *,
    after: int,
    through: int,
) -> None:
    """`changes` are all the valid ones from `after` to `through`. A partition that is further behind is skipped."""
    own: dict[Partition, list[Change]] = {part: [] for part in parts}
    for change in changes:
        own[parts[key_of(change.item_id) % len(parts)]].append(change)
    while own:
        item_ids = {part: list({change.item_id for change in made}) for part, made in own.items()}
        reads = [_read(part, item_ids[part]) for part in own]
        writes = {}
        for (part, made), (stored, *found) in zip(own.items(), nodes.read(reads), strict=True):
            if after <= (state := state_of(stored)).applied < through:
                fresh = [change for change in made if change.sequence > state.applied]
                state.applied = through
                table = table_of(filter(None, found[::2]))
                if state.has_file_tones:
                    table.file_tones = _file_tones(item_ids[part], found[1::2])
                writes[part] = _write(part, stored, state, table, fresh)
        written = nodes.write(list(writes.values()), repeatable=True)
        own = {part: own[part] for part, done in zip(writes, written, strict=True) if not done}


def _read(part: Partition, item_ids: list[str]) -> Call:
    """The state, and then each item's record and its tone in the file."""
    elements = (element_of(key_of(item_id)) for item_id in item_ids)
    return part.get([field for element in elements for field in (element, file_tone_field(element))])


def _file_tones(item_ids: list[str], stored: list[bytes | None]) -> FileTones:
    pairs = zip(item_ids, stored, strict=True)
    return {item_id: tuple(msgspec.json.decode(tone)) for item_id, tone in pairs if tone}


def _write(part: Partition, stored: bytes, state: State, table: FetchedItems, changes: list[Change]) -> Call:
    commands: list[tuple[Any, ...]] = []
    latest = {change.item_id: change.sequence for change in changes}
    for item_id, item in _changed_items(changes, table).items():
        row, key = table.find(item_id), key_of(item_id)
        before, element = None if row == ABSENT else table.item(row), element_of(key)
        stays = item and before and item.group == before.group and np.array_equal(item.vector, before.vector)
        if before and not stays:
            commands += ("VREM", part.sets[before.group], element), ("HDEL", part.items, element)
        if item:
            described = searchable(item.attributes, state.kinds)
            place = place_of(table.records[row]) if stays else latest[item_id]
            if stays:
                commands.append(("VSETATTR", part.sets[item.group], element, described))
            else:
                commands.append(part.add(item, element, described))
            commands.append(("HSET", part.items, element, pack(item, key, place)))
    for item_id, tone in (table.file_tones or {}).items():
        field = file_tone_field(element_of(key_of(item_id)))
        commands.append(("HSET", part.items, field, msgspec.json.encode(tone)))
    declare_kinds(state.kinds, declared(changes))
    commands.append(("HSET", part.items, STATE, msgspec.json.encode(state)))
    keys = dict.fromkeys([part.items, *(command[1] for command in commands)])
    words = (word for command in commands for word in (len(command), *command))
    return part.slot, ("EVAL", _IF_UNCHANGED, len(keys), *keys, stored, *words)


def _changed_items(changes: list[Change], table: FetchedItems) -> dict[str, Item | None]:
    """A change made for another catalog, say of other dimensions, is skipped."""

    def skip_change(_: Change, error: InputError) -> None:
        log.error("live_change_passed_over", cause=str(error))

    return changed_items(
        changes, table.get, table.tones, table.dimensions, table.file_tones, on_error=skip_change
    )
