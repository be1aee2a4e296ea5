"""Checks a caller's arguments by the rules that HTTP and the command line apply. A mistake is an InputError."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, PlainValidator, ValidationError, validate_call
from pydantic_core import PydanticSerializationError, to_json

from evenrank.engine.problems import problems_of
from evenrank.engine.settings import Settings, load_settings
from evenrank.errors import InputError


def _path(value: Any) -> Any:
    if not isinstance(value, str | os.PathLike):
        raise ValueError(f"give a path, not {type(value).__name__}")
    return value


type FilePath = Annotated[str | os.PathLike[str], PlainValidator(_path)]

_TO_PLAIN = ("to_pylist", "as_py", "to_list", "tolist")
_BAD_PATHS = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)


def checked[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Checks the arguments against the function's annotations. A path that cannot be used is a mistake too."""
    validated = validate_call(config=ConfigDict(allow_inf_nan=False))(function)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return validated(*args, **kwargs)
        except ValidationError as error:
            raise _as_input_error(error) from None
        except _BAD_PATHS as error:
            raise InputError(str(error)) from None

    return call


def parse[Body: BaseModel](model: type[Body], fields: Mapping[str, Any]) -> Body:
    """The fields go through JSON, so that they are read exactly as the body of a request is."""
    try:
        return model.model_validate_json(to_json(fields, fallback=_as_plain_value))
    except ValidationError as error:
        raise _as_input_error(error) from None
    except PydanticSerializationError as error:
        raise InputError(f"a value cannot be used: {error}") from None


def as_list(values: Iterable[Any], name: str) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a list or an array, not {type(values).__name__}")
    return list(_as_plain_value(values) if any(hasattr(values, way) for way in _TO_PLAIN) else values)


def comma_list(names: str | Sequence[str] | None) -> str | None:
    """Names as a flag takes them."""
    return names if names is None or isinstance(names, str) else ",".join(names)


def config_file(config: FilePath | None) -> Path | None:
    named = config or os.environ.get("EVENRANK_CONFIG")
    return Path(named) if named else None


@checked
def settings_from(config: FilePath | None) -> Settings:
    return load_settings(config_file(config))


def _as_plain_value(value: Any) -> Any:
    """From the arrays and scalars of NumPy, pandas, Polars and Arrow."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    for method in _TO_PLAIN:
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"give text, numbers, lists, arrays or dictionaries, not {type(value).__name__}")


def _as_input_error(error: ValidationError) -> InputError:
    messages = []
    for problem in problems_of(error):
        place, cause = ".".join(map(str, problem["loc"][1:])), problem["msg"].removeprefix("Value error, ")
        messages.append(f"{place}: {cause}" if place else cause)
    return InputError("; ".join(messages))
