"""Attributes and filters in the language of vector sets. Only keys and numbers are written, never text.

An expression may let through more than its filter does, as `eligibility` checks every item again. Redis
rejects an item that lacks any field which an expression names. So where an attribute has gaps or lists, its values
are looked for in one field, `k`, that every item has.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from evenrank.catalog.attributes import attribute_name, encode, value_keys
from evenrank.catalog.filters import Condition, Filter
from evenrank.catalog.items import Attributes
from evenrank.catalog.keys import key_of
from evenrank.retrieval.vector_sets.records import GAPS, LISTS, NUMBERS, Kinds

MAX_TOKENS = 256  # each costs Redis a pass over an item's attributes; further ones are left to `eligibility`
MAX_DIGITS = 60  # an expression's numbers have no exponent
SHORT_KEYS = 10**12  # Redis compares numbers as doubles, which cannot hold a whole key


@lru_cache(maxsize=1024)
def _naming(spelling: str) -> tuple[str, int, str, str]:
    """An attribute's name, its key, and its fields for a value's short key and for its number."""
    key = key_of(name := attribute_name(spelling))
    return name, key, f"v{key >> 31:x}", f"n{key >> 31:x}"


def searchable(attributes: Attributes, kinds: Kinds, first: bool = False) -> bytes:
    """The JSON that a vector set filters an item by. Updates `kinds`, which describes the items before it."""
    fields: dict[str, Any] = {}
    tokens, names = [], []
    for spelling, value in attributes.items():
        name, salt, value_field, number_field = _naming(spelling)
        kind = 0
        names.append(name)
        if type(value) is list:
            kind = LISTS
            tokens += [salt ^ key for key in value_keys(value)]
        else:
            key, number = encode(value)
            tokens.append(salt ^ key)
            fields[value_field] = key % SHORT_KEYS
            if number == number:
                kind, fields[number_field] = NUMBERS, number
        kinds[name] = kinds.get(name, 0 if first else GAPS) | kind
    if len(set(names)) < len(kinds):
        kinds |= {name: kinds[name] | GAPS for name in kinds.keys() - names}
    fields["k"] = "%016x" * len(tokens) % tuple(tokens)
    return msgspec.json.encode(fields)


def has_any(attribute: str, keys: list[int], kinds: Kinds) -> str:
    """An expression for having one of these values (at most MAX_TOKENS). It names only fields that all items have."""
    name, salt, value_field, _ = _naming(attribute)
    if not kinds[name] & (LISTS | GAPS):
        return _among(value_field, keys)
    terms = (f'("{salt ^ key:016x}" in .k)' for key in keys[:MAX_TOKENS])
    return f"({' or '.join(terms) or 0})"


def _among(field: str, keys: list[int]) -> str:
    return f"(.{field} in {[key % SHORT_KEYS for key in keys]})"


def clauses(conditions: Filter, kinds: Kinds) -> list[str]:
    return [clause for condition in conditions for clause in _clauses(condition, kinds)]


def _clauses(condition: Condition, kinds: Kinds) -> Iterable[str]:
    name, _, value_field, number_field = _naming(condition.attribute)
    if condition.any_of is not None:
        keys = np.frombuffer(condition.any_of, np.int64).tolist()
        if not kinds[name] & LISTS:
            yield _among(value_field, keys)
        elif len(keys) <= MAX_TOKENS:
            yield has_any(name, keys, kinds)
    elif condition.none_of:
        yield f"(not {has_any(name, np.frombuffer(condition.none_of, np.int64).tolist(), kinds)})"
    for sign, bound, outward in ((">", condition.low, -math.inf), ("<", condition.high, math.inf)):
        if math.isfinite(bound):
            # `gt 0` arrives as `gte 5e-324`, which is far shorter written the first way.
            spellings = f"{sign}= {_digits(bound)}", f"{sign} {_digits(math.nextafter(bound, outward))}"
            if len(comparison := min(spellings, key=len)) <= MAX_DIGITS and "inf" not in comparison:
                yield f"(.{number_field} {comparison})"


def _digits(number: float) -> str:
    return np.format_float_positional(number, trim="-")
