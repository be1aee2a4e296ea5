"""Attribute values in the form that filters, caps and boosts read."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np

from evenrank.catalog.columns import Column, Ragged
from evenrank.catalog.items import Attributes
from evenrank.catalog.keys import key_of
from evenrank.catalog.tones import plain_name

Scalar = str | bool | int | float
KnownAttributes = dict[str, bool]  # by name, whether it has held a number or a date

_DECIMAL = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,18})?")

attribute_name = lru_cache(maxsize=1024)(plain_name)


@lru_cache(maxsize=1 << 14, typed=True)
def encode(value: Scalar | None) -> tuple[int, float]:
    """A value's key and its number. 42, 42.0 and "42" share a key; an ISO date's number is its Unix time."""
    if value is None:
        return 0, math.nan
    if isinstance(value, str):
        return key_of(value), _number_in(value)
    if isinstance(value, bool):
        return key_of(str(value).lower()), float(value)
    return key_of(str(int(value) if value == int(value) else value)), float(value)


def _number_in(text: str) -> float:
    if _DECIMAL.fullmatch(text):  # shops often send prices as text
        return float(text)
    if text[4:5] != "-":
        return math.nan
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def value_keys(value: Any) -> list[int]:
    """The keys that an item's value matches: one, several for a list, none if it is missing."""
    return [encode(one)[0] for one in (value if isinstance(value, list) else [value]) if one is not None]


def attributes_in(items: Iterable[Attributes]) -> KnownAttributes:
    known: KnownAttributes = {}
    for attributes in items:
        for spelling, value in attributes.items():
            if value is not None and not known.get(name := attribute_name(spelling)):
                known[name] = type(value) is not list and not math.isnan(encode(value)[1])
    return known


def new_attributes(attributes: KnownAttributes, known: KnownAttributes) -> KnownAttributes:
    """The attributes that `known` lacks, or that are numeric here and not there."""
    return {
        name: numeric for name, numeric in attributes.items() if name not in known or numeric > known[name]
    }


@dataclass
class Attribute:
    """One attribute of every item. `numbers` and `members` stay empty until a value needs them."""

    keys: Column = field(default_factory=lambda: Column.empty(np.int64))  # 0 for no value, or a list
    numbers: Column = field(default_factory=lambda: Column.empty(np.float64))
    members: Ragged = field(default_factory=lambda: Ragged.empty(np.int64))  # the keys in a list
    edits: int = 0  # counts changes to existing rows, which outdate cached filter results

    def write(self, start: int, values: list[Any], size: int) -> None:
        """Set the rows from `start` on, in a table of `size` rows."""
        encoded = [encode(None if type(value) is list else value) for value in values]
        numbers = np.array([number for _, number in encoded], np.float64)
        self.keys.write(start, np.array([key for key, _ in encoded], np.int64))
        self.keys.write(size, np.empty(0))
        if self.numbers.used or not np.isnan(numbers).all():
            self.numbers.write(start, numbers, gap=math.nan)
            self.numbers.write(size, np.empty(0), gap=math.nan)
        if self.members.spans.used or list in map(type, values):
            lists = [value_keys(value) if type(value) is list else [] for value in values]
            self.members.write(start, [np.array(keys, np.int64).tobytes() for keys in lists])
            self.members.spans.write(size, np.empty((0, 2)))

    def declare(self, numeric: bool, size: int) -> None:
        """Allow filters on it and, if `numeric`, ranges and boosts, even if no row has a value."""
        self.keys.write(size, np.empty(0))
        if numeric:
            self.numbers.write(size, np.empty(0), gap=math.nan)

    def packed_keys(self, row: int) -> bytes:
        """The keys of that row's value or values, sorted."""
        if self.keys.array[row]:
            return self.keys.array[row : row + 1].tobytes()
        members = self.members.at(row) if self.members.spans.used else b""
        return np.sort(np.frombuffer(members, np.int64)).tobytes()
