"""Conditions on attributes, and which rows meet them."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evenrank.catalog.attributes import Attribute, attribute_name, encode, value_keys
from evenrank.catalog.keys import Keys, Rows, among, key_set
from evenrank.errors import InputError


class Condition(NamedTuple):
    attribute: str
    any_of: bytes | None = None  # sorted keys, packed so that a filter can key a cache
    none_of: bytes = b""
    low: float = -math.inf  # both bounds are inclusive
    high: float = math.inf

    @property
    def has_bounds(self) -> bool:
        return self.low > -math.inf or self.high < math.inf


Filter = tuple[Condition, ...]


def parse_filter(rules: Mapping[str, Any]) -> Filter:
    """Each rule is a value, a list of values, or a mapping with any of `not`, `gt`, `gte`, `lt` and `lte`."""
    return tuple(_condition(attribute_name(name), rule) for name, rule in rules.items())


def _condition(name: str, rule: Any) -> Condition:
    if not isinstance(rule, dict):
        return Condition(name, any_of=_packed(rule))
    if not rule:
        raise InputError(f"the filter on {name!r} is empty; give a value, a list, or not, gt, gte, lt or lte")
    low, high = -math.inf, math.inf
    for operator in rule.keys() - {"not"}:
        bound = encode(rule[operator])[1]
        if math.isnan(bound):
            raise InputError(f"the filter on {name!r} needs a number or an ISO date for {operator!r}")
        if operator.startswith("gt"):
            low = max(low, bound if operator == "gte" else math.nextafter(bound, math.inf))
        else:
            high = min(high, bound if operator == "lte" else math.nextafter(bound, -math.inf))
    return Condition(name, None, _packed(rule.get("not")), low, high)


def _packed(values: Any) -> bytes:
    """A spreadsheet's TRUE is read as a boolean, so the text has to match that too."""
    listed = values if isinstance(values, list) else [values]
    truths = [
        value.lower() for value in listed if isinstance(value, str) and value.lower() in ("true", "false")
    ]
    return np.array(sorted({*value_keys(listed + truths)}), np.int64).tobytes()


def apply_condition(
    condition: Condition, attribute: Attribute, rows: Rows, passing: NDArray[np.bool_]
) -> None:
    """Clear `passing` for each of the rows that fails the condition."""
    if condition.any_of is not None or condition.none_of:
        _match(
            attribute.keys.array, attribute.members.spans.values, attribute.members.pool.array,
            np.frombuffer(condition.none_of if condition.any_of is None else condition.any_of, np.int64),
            condition.any_of is not None, rows, passing,
        )  # fmt: skip
    if condition.has_bounds:
        _within(attribute.numbers.values, condition.low, condition.high, rows, passing)


@njit(cache=True)
def _match(
    keys: Keys, spans: Rows, members: Keys, named: Keys, wanted: bool, rows: Rows, passing: NDArray[np.bool_]
) -> None:
    named_set = key_set(named)
    for at, row in enumerate(rows):
        found = among(keys[np.uint64(row)], named_set)
        if len(spans):
            for member in range(spans[row, 0], spans[row, 1]):
                found |= among(members[member], named_set)
        passing[at] &= found == wanted


@njit(cache=True)
def _within(
    numbers: NDArray[np.float64], low: float, high: float, rows: Rows, passing: NDArray[np.bool_]
) -> None:
    for at in range(len(rows)):
        number = numbers[np.uint64(rows[at])] if len(numbers) else np.nan
        passing[at] &= (low <= number) & (number <= high)


def could_overlap(first: Filter, second: Filter) -> bool:
    """Whether an item with one value for each attribute could pass both filters."""

    def keys(packed: bytes) -> set[int]:
        return set(np.frombuffer(packed, np.int64).tolist())

    for one, other in (*product(first, second), *product(second, first)):
        if one.attribute != other.attribute:
            continue
        if one.low > other.high:
            return False
        if one.any_of is not None:
            shared = keys(one.any_of) & keys(one.any_of if other.any_of is None else other.any_of)
            if not shared - keys(other.none_of):
                return False
    return True
