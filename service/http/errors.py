"""The status and the body that each error is answered with."""

from typing import Any, TypedDict

from pydantic import ValidationError

from evenrank.engine.problems import Problem, problems_of
from evenrank.errors import InputError, Overloaded, Unavailable, UnknownItem


class Error(TypedDict):
    detail: str | list[Problem]


class Refusal(Exception):
    def __init__(self, status: int, detail: str) -> None:
        self.status, self.detail = status, detail


class InvalidBody(Exception):
    def __init__(self, problems: list[Problem]) -> None:
        self.problems = problems


EXPECTED = (Refusal, InvalidBody, InputError, Overloaded, Unavailable, ValidationError)
_AS_JSON = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}  # on HTML routes too
ERRORS: dict[int | str, dict[str, Any]] = {
    status: {"model": Error, "description": meaning, "content": _AS_JSON}
    for status, meaning in {
        401: "The key is missing or wrong",
        403: "The key does not allow this, or the Host header is not this machine's",
        404: "No such item",
        413: "The body is too large",
        415: "The body is not sent as application/json",
        422: "A value is wrong",
        503: "The job cannot be done now; see Retry-After",
    }.items()
}


def answer_to(error: Exception) -> tuple[int, Error]:
    """The input is never echoed: it can be huge, private or not JSON at all."""
    if isinstance(error, Refusal):
        return error.status, {"detail": error.detail}
    if isinstance(error, UnknownItem):
        return 404, {"detail": str(error)}
    if isinstance(error, Overloaded):
        return 503, {"detail": "the service is past its capacity; try again shortly"}
    if isinstance(error, Unavailable):
        return 503, {"detail": "the store cannot do this now; nothing is lost by sending it again"}
    if isinstance(error, ValidationError):
        return 422, {"detail": problems_of(error)}
    if isinstance(error, InvalidBody):
        return 422, {"detail": error.problems}
    if isinstance(error, InputError):
        return 422, {"detail": [{"loc": ["body"], "msg": str(error), "type": "value_error"}]}
    return 500, {"detail": "the service failed; its log has the cause"}
