"""What the stores hold about users. Records are MessagePack arrays: new fields go last, with a default."""

from typing import Literal, NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_128_hexdigest

from evenrank.catalog.keys import NO_KEYS, Keys, key_of

RECENT_SAVES = 20
KEY_DIGITS = 16
# For this long after an erasure nothing about the user is stored, so that late retries are dropped too.
ERASURE_QUIET_SECONDS = 24 * 3600

EventType = Literal["impression", "click", "save", "hide", "purchase", "unsave", "unhide"]
MarkKind = Literal["save", "hide"]
# What each type of event does to the user's state: which mark it is about, and whether it sets it.
MARKING: dict[str, tuple[MarkKind, bool]] = {
    "save": ("save", True),
    "unsave": ("save", False),
    "hide": ("hide", True),
    "unhide": ("hide", False),
}
# What a store keeps after deleting events, so that they cannot be stored again. Each is a pair:
# - "erased": a user's key, and the time until which nothing about them is stored;
# - "seen": the fingerprint of an event id, and the event's time.
Tombstone = Literal["erased", "seen"]


class Mark(NamedTuple):
    """Whether a user has saved, or hidden, an item. The latest `ts` wins, and of equal ones the last to arrive."""

    user: int
    kind: MarkKind
    item: str  # its key, as hexadecimal digits
    ts: float
    active: bool


class ListRecord(msgspec.Struct, array_like=True, gc=False):
    user_id: str
    ts: float
    request_id: str
    focal_id: str | None
    first_position: int
    item_ids: list[str]
    groups: bytes  # int8, indices into `tones`
    tones: tuple[str, ...]
    relevance: bytes  # float64
    policy: str
    experiment: str | None
    variant: str | None
    running: tuple[str, ...]  # the experiments under way, whether or not the user was in one


class Event(msgspec.Struct, array_like=True, gc=False):
    user_id: str
    ts: float
    event_id: str
    type: EventType
    item_id: str
    request_id: str | None = None
    value: float | None = None

    def fingerprint(self) -> str:
        """A hash of the id. It is kept even after the user is erased, to recognise a repeated event."""
        return xxh3_128_hexdigest(self.event_id.encode())

    def item_digits(self) -> str:
        return key_of(self.item_id).to_bytes(8, "little").hex()

    def mark(self, user: int) -> Mark | None:
        """`user` is the key of the user's id."""
        if self.type not in MARKING:
            return None
        kind, active = MARKING[self.type]
        return Mark(user, kind, self.item_digits(), self.ts, active)


class UserState(NamedTuple):
    saves: Keys  # the latest last
    hidden: Keys

    @classmethod
    def from_digits(cls, saves: str, hidden: str) -> UserState:
        """Stores keep keys as hexadecimal text, which both SQL and Lua can append to."""
        keys, split = np.frombuffer(bytearray.fromhex(saves + hidden), np.int64), len(saves) // KEY_DIGITS
        return cls(keys[:split], keys[split:])


def split_digits(digits: str) -> list[str]:
    return [digits[at : at + KEY_DIGITS] for at in range(0, len(digits), KEY_DIGITS)]


def undated_hides(user: int, hidden: str) -> list[Mark]:
    """Older formats kept hidden items with no time, so any event about one of them counts as later."""
    return [Mark(user, "hide", item, 0.0, True) for item in split_digits(hidden)]


NOBODY = UserState(NO_KEYS, NO_KEYS)
encode = msgspec.msgpack.Encoder().encode
decode_list = msgspec.msgpack.Decoder(ListRecord).decode
decode_event = msgspec.msgpack.Decoder(Event).decode
