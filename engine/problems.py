"""What is wrong with a request, field by field. The input is never echoed: it can be huge or private."""

from typing import NotRequired, TypedDict

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from evenrank.engine.queries import Operators

MAX_ECHOED = 256  # characters of a field's name


class Problem(TypedDict):
    loc: list[str | int]
    msg: str
    type: NotRequired[str]


def problems_of(error: ValidationError) -> list[Problem]:
    found = error.errors(include_url=False, include_context=False, include_input=False)
    return list(map(_problem, found[:20]))


def _problem(found: ErrorDetails) -> Problem:
    message = found["msg"]
    if found["type"] == "extra_forbidden" and found["loc"][-2:-1] == ("operators",):
        message = f"No such operator; use {', '.join(Operators.__annotations__)}"
    place = [step[:MAX_ECHOED] if isinstance(step, str) else step for step in found["loc"]]
    return {"loc": ["body", *place], "msg": message, "type": found["type"]}
