"""The service's log: one JSON object a line, on standard error."""

import logging

from structlog import processors, stdlib
from structlog.typing import EventDict, Processor


def log_as_json() -> None:
    steps: list[Processor] = [
        _add_fields,
        stdlib.add_log_level,
        processors.TimeStamper("iso"),
        processors.CallsiteParameterAdder([processors.CallsiteParameter.PROCESS]),
        processors.format_exc_info,
    ]
    handler = logging.StreamHandler()
    handler.setFormatter(stdlib.ProcessorFormatter(processors.JSONRenderer(), foreign_pre_chain=steps))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("evenrank").setLevel(logging.INFO)


def _add_fields(_logger: object, _level: str, event: EventDict) -> EventDict:
    return {**event, **getattr(event["_record"], "fields", {})}
