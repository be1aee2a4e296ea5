"""Parses a JSON body into its route's model, in bounded memory. docs/limits.md states the limits for users.

pydantic builds a tree of all its input before it checks any, at up to 40 times the text's size, and then keeps
an error for each unknown field. So a large body is measured first, and its batch is parsed a part at a time.
"""

import asyncio
from typing import Annotated, Any, get_args, get_origin, is_typeddict

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from evenrank.engine.problems import Problem, problems_of
from evenrank.service.http.errors import InvalidBody, Refusal
from evenrank.service.http.json_sizes import BYTES, END, MEMBERS, NUMBERS, TEXT, VALUES, WIDE_TEXT, measure

PART_BYTES = 64 * 1024
# Limits for each entry of a batch. The rest of the body, outside the batch, counts as one more entry.
MAX_ENTRY_BYTES = 1 << 20
MAX_ENTRY_MEMBERS = 1_000
# Limits for a whole body.
MAX_VALUES = 1_000_000
MAX_MEMORY = 700_000_000
# Peak bytes of memory for each number, value and byte of text in `PUT /items`, the costliest route.
BYTES_PER_UNIT = frozendict({NUMBERS: 65, VALUES: 200, TEXT: 7, WIDE_TEXT: 16})


class BodyParser:
    """A model's "batch" is its field that holds a list of objects, such as `events`.

    In a large body the batch is parsed separately, so the model's own validators see it as empty.
    """

    def __init__(self, model: type[BaseModel]) -> None:
        self._validate = model.__pydantic_validator__.validate_json
        self._batch, self._max_entries = "", 0
        for name, field in model.model_fields.items():
            if get_origin(field.annotation) is list and _is_object(get_args(field.annotation)[0]):
                self._batch = name
                (self._max_entries,) = (
                    rule.max_length for rule in field.metadata if hasattr(rule, "max_length")
                )
                entries: Any = Annotated[field.annotation, Field(fail_fast=True)]
                self._entries = TypeAdapter[list[Any]](entries)
        measure(bytearray(), self._batch, 0)  # makes numba compile it before the first request

    async def parse(self, body: bytearray) -> Any:
        if len(body) <= PART_BYTES:
            return self._validate(body)
        sizes = measure(body, self._batch, self._max_entries)
        self._check(sizes)
        if len(sizes) < 3:  # one entry at most
            return self._validate(body)
        ends = sizes[:, END]
        parsed = self._validate(body[: ends[0] + 1] + body[ends[-1] :])
        entries: list[Any] = []
        while (done := len(entries)) < len(ends) - 1:
            last = min(int(np.searchsorted(ends, ends[done] + PART_BYTES)), len(ends) - 1)
            entries += self._parse_entries(body[ends[done] + 1 : ends[last]], done)
            await asyncio.sleep(0)  # other requests are served in between
        setattr(parsed, self._batch, entries)
        return parsed

    def _parse_entries(self, text: bytearray, first: int) -> list[Any]:
        try:
            entries = self._entries.validate_json(b"[" + text + b"]")
        except ValidationError as error:
            raise InvalidBody([self._located(problem, first) for problem in problems_of(error)]) from None
        if not entries:
            raise _invalid([self._batch, first], "json_invalid", "Invalid JSON: a comma without an entry")
        return entries

    def _located(self, problem: Problem, first: int) -> Problem:
        """Makes an error's location relative to the whole body. The parsed part began at entry `first`."""
        match problem["loc"]:
            case [_, int(entry), *rest]:
                return {**problem, "loc": ["body", self._batch, first + entry, *rest]}
            case _:
                message = f"{problem['msg']}, counted from the start of entry {first}"
                return {**problem, "loc": ["body", self._batch], "msg": message}

    def _check(self, sizes: NDArray[np.int64]) -> None:
        if len(sizes) - 1 > self._max_entries:
            message = f"List should have at most {self._max_entries} items; send fewer at a time"
            raise _invalid([self._batch], "too_long", message)
        if sizes[row := int(sizes[:, MEMBERS].argmax()), MEMBERS] > MAX_ENTRY_MEMBERS:
            message = f"Over {MAX_ENTRY_MEMBERS:,} JSON fields, lists and objects; /docs has the right ones"
            raise _invalid([self._batch, row - 1] if row else [], "too_long", message)
        if sizes[row := int(sizes[:, BYTES].argmax()), BYTES] > MAX_ENTRY_BYTES:
            outside = f"the body outside its list `{self._batch}`" if self._batch else "the body"
            place = f"entry {row - 1} of `{self._batch}`" if row else outside
            raise Refusal(413, f"{place} is larger than {MAX_ENTRY_BYTES:,} bytes; shorten it")
        totals = sizes.sum(axis=0)
        if totals[VALUES] > MAX_VALUES:
            raise Refusal(
                413, f"the body holds over {MAX_VALUES:,} fields and list members; send less at a time"
            )
        if sum(totals[column] * each for column, each in BYTES_PER_UNIT.items()) > MAX_MEMORY:
            raise Refusal(413, "the body holds too many numbers or too much text to handle at once; split it")


def _is_object(kind: Any) -> bool:
    return is_typeddict(kind) or (isinstance(kind, type) and issubclass(kind, BaseModel))


def _invalid(place: list[str | int], kind: str, message: str) -> InvalidBody:
    return InvalidBody([{"loc": ["body", *place], "msg": message, "type": kind}])
