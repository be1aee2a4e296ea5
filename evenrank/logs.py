"""Loggers for all of evenrank. They write through the standard `logging`, and configure nothing."""

import logging
from collections.abc import MutableMapping
from typing import Any


class EventLogger(logging.LoggerAdapter[logging.Logger]):
    """Takes an event's name and its details, as in `log.error("store_down", cause=cause)`.

    The message holds them as text, and the record's `fields` holds them for a JSON formatter.
    """

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[str, dict[str, Any]]:
        exc_info = kwargs.pop("exc_info", None)
        text = " ".join([msg, *(f"{name}={value!r}" for name, value in kwargs.items())])
        return text, {"exc_info": exc_info, "extra": {"fields": {"event": msg, **kwargs}}}


def get_logger(name: str) -> EventLogger:
    return EventLogger(logging.getLogger(name))
