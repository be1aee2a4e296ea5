"""Where the Redis store's keys are. Those of one bucket share a hash slot, so one script can use them all."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from evenrank.storage.redis.nodes import Call
from evenrank.storage.redis.topology import slot_of

STATE_KEYS = "state", "marks", "saves"  # of a user; the scripts describe them
USER_KEYS = "events", "lists", *STATE_KEYS
# Every key of the store, but for its identity and format. The catalog's keys begin alike.
STORE_KEY = re.compile(
    r"evenrank:\{(?P<tag>[^}]*)\}:"
    rf"(({'|'.join(USER_KEYS)}|counts):\w+|erased|users|seen|writes|claims|order|bodies)"
)


class Bucket(NamedTuple):
    slot: int
    prefix: str

    @classmethod
    def tagged(cls, tag: str) -> Bucket:
        return cls(slot_of(tag), f"evenrank:{{{tag}}}:")

    def call(self, command: str, key: str, *arguments: Any) -> Call:
        return self.slot, (command, self.prefix + key, *arguments)

    def script(
        self, script: str, keys: Sequence[str], arguments: Iterable[Any], command: str = "EVAL"
    ) -> Call:
        return self.slot, (command, script, len(keys), *[self.prefix + key for key in keys], *arguments)

    def states(self, users: Sequence[int]) -> Call:
        return self.slot, ("MGET", *[f"{self.prefix}state:{user}" for user in users])


def keys_of_user(user: int, kinds: Sequence[str] = USER_KEYS) -> list[str]:
    return [f"{kind}:{user}" for kind in kinds]


def journal_call(script: str, topic: str, arguments: Iterable[Any], command: str = "EVAL") -> Call:
    return Bucket.tagged(f"journal:{topic}").script(script, ("order", "bodies"), arguments, command)
