"""Simulated shoppers, and the experiment that they are run through."""

from contextlib import suppress

from evenrank.errors import InputError

DEFAULT_USERS, DEFAULT_DAYS = 30_000, 28
TONE_MATTERS = frozendict(fashion=0.0, foundation=1.0)
TONE_MATTERS_HELP = (
    "How much an item's tone matters: fashion (a mild preference), foundation (it must match the shopper), "
    "or a number between them, from 0 to 1."
)


def parse_tone_matters(text: str) -> float:
    if (name := text.strip().lower()) in TONE_MATTERS:
        return TONE_MATTERS[name]
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise InputError(f"--tone-matters must be fashion, foundation or a number from 0 to 1, not {text!r}")
