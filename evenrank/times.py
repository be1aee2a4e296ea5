"""Times that a user gives."""

import re
from contextlib import suppress
from datetime import datetime

from evenrank.errors import InputError


def unix_time(time: datetime | float | str) -> float:
    """From a datetime or ISO 8601, in this machine's time zone unless it names one, or from seconds since 1970."""
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(str(time)).timestamp()
    if re.fullmatch(r"[0-9]{1,10}(\.[0-9]+)?", str(time)):
        return float(str(time))
    raise InputError(f"{time!r} is no time; write it like 2027-01-04T02:00:00Z, or as seconds since 1970")
