"""Errors whose message is meant for the user."""


class InputError(Exception):
    """A user's mistake. The message names the cause and the remedy."""


class UnknownItem(InputError):
    def __init__(self, item_id: str) -> None:
        super().__init__(f"no item has the id {item_id!r}")


class NotNumeric(InputError):
    def __init__(self, attribute: str) -> None:
        super().__init__(f"the attribute {attribute!r} holds no numbers or dates")


class Unavailable(OSError):
    """A store or a shard cannot do the job now; trying again later may work."""


class Overloaded(Unavailable):
    """A request would wait for longer than `max_wait_ms`."""
