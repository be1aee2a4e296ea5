"""Streams items into a draft catalog, a chunk at a time, going on from where an earlier load stopped."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched

import msgspec
from msgspec.structs import replace
from tqdm import tqdm
from xxhash import xxh3_128

from evenrank.catalog.attributes import new_attributes
from evenrank.catalog.data_folder import new_catalog_name
from evenrank.catalog.geometry import Geometry
from evenrank.catalog.items import ItemBatch
from evenrank.catalog.keys import key_of
from evenrank.catalog.table import ItemTable, items_of
from evenrank.catalog.tones import Tones
from evenrank.errors import InputError
from evenrank.retrieval.vector_sets.expressions import searchable
from evenrank.retrieval.vector_sets.layout import (
    STATE,
    Layout,
    Partition,
    State,
    choose_tags,
    file_tone_field,
)
from evenrank.retrieval.vector_sets.records import Kinds, declare_kinds, element_of, known_in, pack
from evenrank.retrieval.vector_sets.registry import JOB_TIMEOUT, Draft, Registry
from evenrank.storage.redis.nodes import Call, Nodes

CHUNK_ITEMS, CHUNK_BYTES = 2_000, 1 << 20  # of vectors; a chunk fits the sockets, so all shards work at once


@dataclass
class Loaded:
    draft: Draft
    geometry: Geometry
    kinds: Kinds
    resumed: int  # items that an earlier load had stored


class _CannotResume(Exception):
    """The draft was loaded from something else."""


def load(
    registry: Registry,
    tones: Tones,
    batches: Callable[[], Iterable[ItemBatch]],
    rows: int | None,
    partitions: int | None = None,
) -> Loaded:
    """The caller holds the registry's lock. A draft is resumed if the items so far are the very same."""
    nodes = registry.nodes
    if nodes.read([(0, ("COMMAND", "INFO", "VSIM"))]) == [[None]]:
        raise InputError("this Redis has no vector sets; use Redis 8, or set retrieval = faiss")
    tags, draft = choose_tags(nodes.topology.shards, rows, partitions), registry.read().draft
    if draft and draft.layout.tones == tones and partitions in (None, len(draft.layout.tags)):
        try:
            return _load(registry, draft, batches(), rows)
        except _CannotResume:
            pass
    registry.drop_draft()
    return _load(registry, Draft(Layout(new_catalog_name(), tones, tags)), batches(), rows)


def _load(registry: Registry, earlier: Draft, batches: Iterable[ItemBatch], rows: int | None) -> Loaded:
    parts, digest, kinds = earlier.layout.partitions(), xxh3_128(), Kinds()
    geometry, draft, number, place, resumed = None, earlier, 0, 0, 0
    storing: Future[None] | None = None

    def store(draft: Draft, calls: list[Call], items: int) -> None:
        registry.update(draft=draft)
        registry.nodes.write(calls, JOB_TIMEOUT, repeatable=True)
        progress.update(items)

    with (
        tqdm(total=rows, desc="Loading", unit=" items", delay=1, mininterval=1) as progress,
        ThreadPoolExecutor(1) as sender,  # the next chunk is prepared while Redis works on this one
    ):
        for number, chunk in enumerate(_chunks(batches), 1):
            geometry = geometry or Geometry.empty(len(parts[0].sets), chunk.vectors.shape[1])
            geometry.add(chunk)
            digest.update(msgspec.json.encode((chunk.ids, chunk.labels, chunk.attributes)))
            digest.update(chunk.vectors.tobytes())
            if number == earlier.sent and digest.hexdigest() != earlier.digest:
                raise _CannotResume
            calls = _calls(parts, chunk, place, kinds)
            place += len(chunk.ids)
            if number <= earlier.stored:
                resumed = place
                progress.update(len(chunk.ids))
                continue
            if earlier.build is not None:  # it was complete, and live changes lie on top
                raise _CannotResume
            if storing:
                storing.result()
            draft = replace(draft, stored=number - 1, sent=number, digest=digest.hexdigest())
            storing = sender.submit(store, draft, calls, len(chunk.ids))
        if storing:
            storing.result()
    if number < earlier.sent:
        raise _CannotResume
    if geometry is None:
        raise InputError("there are no items to build a catalog from")
    if earlier.build is None:
        state = msgspec.json.encode(State(0, kinds, has_file_tones=True))
        calls = [(part.slot, ("HSET", part.items, STATE, state)) for part in parts]
        registry.nodes.write(calls, JOB_TIMEOUT, repeatable=True)
    registry.update(draft=(draft := replace(draft, stored=number)))
    return Loaded(draft, geometry, kinds, resumed)


def restore_state(nodes: Nodes, loaded: Loaded, table: ItemTable, applied: int) -> None:
    """After loading a table with live changes, stores its file tones, known attributes and last change."""
    parts, calls = loaded.draft.layout.partitions(), list[Call]()
    for item_id, tone in (table.file_tones or {}).items():
        part = parts[(key := key_of(item_id)) % len(parts)]
        calls.append(
            (part.slot, ("HSET", part.items, file_tone_field(element_of(key)), msgspec.json.encode(tone)))
        )
    declare_kinds(loaded.kinds, new_attributes(table.known_attributes(), known_in(loaded.kinds)).items())
    state = msgspec.json.encode(State(applied, loaded.kinds, table.file_tones is not None))
    calls += [(part.slot, ("HSET", part.items, STATE, state)) for part in parts]
    for some in batched(calls, CHUNK_ITEMS, strict=False):
        nodes.write(list(some), JOB_TIMEOUT, repeatable=True)


def _chunks(batches: Iterable[ItemBatch]) -> Iterator[ItemBatch]:
    for batch in batches:
        size = min(CHUNK_ITEMS, CHUNK_BYTES // batch.vectors[0].nbytes)
        for start in range(0, len(batch.ids), size):
            yield ItemBatch(*(column[start : start + size] for column in vars(batch).values()))


def _calls(parts: list[Partition], chunk: ItemBatch, start: int, kinds: Kinds) -> list[Call]:
    calls: list[Call] = []
    records: list[list[bytes]] = [[] for _ in parts]
    for place, item in enumerate(items_of(chunk), start):
        key = key_of(item.id)
        at, element = key % len(parts), element_of(key)
        described = searchable(item.attributes, kinds, first=place == 0)
        calls.append((parts[at].slot, parts[at].add(item, element, described)))
        records[at] += element, pack(item, key, place)
    filled = [(part, fields) for part, fields in zip(parts, records, strict=True) if fields]
    return calls + [(part.slot, ("HSET", part.items, *fields)) for part, fields in filled]
