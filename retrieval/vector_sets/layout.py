"""Where a catalog lives in Redis.

Items are assigned to partitions by their key. A partition is one hash slot, holding a hash of whole items and a
vector set for each tone. So a change to an item is atomic, and a lost shard takes an equal share of each tone.
"""

from dataclasses import dataclass

import msgspec

from evenrank.catalog.data_folder import Release
from evenrank.catalog.table import Item
from evenrank.catalog.tones import Tones
from evenrank.errors import Unavailable
from evenrank.retrieval.vector_sets.records import Kinds
from evenrank.storage.redis.connections import Command
from evenrank.storage.redis.nodes import Call
from evenrank.storage.redis.topology import Shard, slot_of, tag_in

STATE = b"state"  # a field of a partition's hash, beside the items
SHARD_PARTITIONS = 2  # so that the cluster can double before the catalog must be built again
PARTITION_ITEMS = 2_000_000
GRAPH = "Q8", "EF", 200, "M", 16  # 8-bit vectors only shortlist: order comes from the full ones


class State(msgspec.Struct):
    applied: int = 0  # the sequence number of the last live change that the partition has seen
    kinds: Kinds = {}
    has_file_tones: bool = False  # release 0.1.0 overwrote them


def file_tone_field(element: bytes) -> bytes:
    """Where a partition's hash has the file's tone for an item, once live changes have hidden it."""
    return b"tone:" + element


def require_state(stored: bytes | None) -> bytes:
    if stored is None:
        raise Unavailable(
            "this catalog is no longer in Redis; if no other is published, run `evenrank build`"
        )
    return stored


def state_of(stored: bytes | None) -> State:
    return msgspec.json.decode(require_state(stored), type=State)


@dataclass(frozen=True, slots=True)
class Partition:
    slot: int
    items: str
    sets: tuple[str, ...]

    def add(self, item: Item, element: bytes, searchable: bytes) -> Command:
        vector = item.vector.tobytes()
        return "VADD", self.sets[item.group], "FP32", vector, element, *GRAPH, "SETATTR", searchable

    def get(self, fields: list[bytes]) -> Call:
        return self.slot, ("HMGET", self.items, STATE, *fields)


class Layout(msgspec.Struct, frozen=True):
    name: str
    tones: Tones
    tags: tuple[str, ...]

    def partitions(self) -> list[Partition]:
        groups = range(self.tones.unlabelled + 1)
        prefixes = {tag: f"evenrank:{{{tag}}}:catalog:{self.name}:" for tag in self.tags}
        return [
            Partition(slot_of(tag), prefix + "items", tuple(f"{prefix}tone:{group}" for group in groups))
            for tag, prefix in prefixes.items()
        ]


class Manifest(msgspec.Struct, frozen=True):
    """A loaded catalog."""

    layout: Layout
    release: Release
    dimensions: int
    random_cosine: float
    tone_directions: list[list[float]]


def choose_tags(shards: list[Shard], rows: int | None, partitions: int | None) -> tuple[str, ...]:
    """A hash tag for each partition. They are spread evenly over the slots, so resharding moves a fair share."""
    if partitions is None:
        least = SHARD_PARTITIONS if len(shards) > 1 else 1
        partitions = len(shards) * max(least, -(-(rows or 0) // (PARTITION_ITEMS * len(shards))))
    tags = []
    for at, shard in enumerate(shards):
        slots = [slot for span in shard.ranges for slot in span]
        share = len(range(at, partitions, len(shards)))
        tags += [tag_in([slots[len(slots) * (3 * part + 1) // (3 * share)]]) for part in range(share)]
    return tuple(dict.fromkeys(tags))
