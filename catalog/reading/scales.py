"""Numbered tone scales and a user's own groups, as `Tones`."""

import re

from evenrank.catalog.tones import FOUR_RANGES, NO_PERSON, Tones, plain_name
from evenrank.errors import InputError

MIN_GROUPS, MAX_GROUPS = 2, 12
ROMAN = ("i", "ii", "iii", "iv", "v", "vi")
EXAMPLE = 'such as "light,medium,deep" or "light=1-3,medium=4-6,deep=7-10"'

# The range of each step, from 1 up. This is our convention, and no part of either scale.
SCALES = {
    "buckets": (0, 1, 2, 3),
    "monk": (0, 0, 0, 1, 1, 2, 2, 3, 3, 3),
    "fitzpatrick": (0, 0, 1, 2, 3, 3),
}
PREFIXES = {"buckets": ("bucket",), "monk": ("monk", "mst"), "fitzpatrick": ("type", "fitzpatrick")}


def tones_for(scale: str | None, groups: str | None) -> Tones:
    scale = None if scale is None else plain_name(scale)
    if scale is not None and scale not in SCALES:
        raise InputError(f"unknown --tone-scale {scale!r}; use one of {', '.join(SCALES)}")
    names, members = (FOUR_RANGES, {}) if groups is None else _parse_groups(groups)
    if scale is None:
        return Tones(names, members)
    steps = _steps(scale, len(names), members)
    spelled = {label: group for step, group in steps.items() for label in _spellings(scale, step)}
    return Tones(names, members | spelled)


def _steps(scale: str, groups: int, members: dict[str, int]) -> dict[int, int]:
    """The group of each of the scale's numbers."""
    size = len(SCALES[scale])
    if given := {int(label): group for label, group in members.items() if label.isdecimal()}:
        if scale != "buckets" and sorted(given) != list(range(1, size + 1)):
            raise InputError(f"--tone-groups must place each step of the {scale} scale, 1 to {size}, once")
        return given
    if scale == "buckets":
        return {group + 1: group for group in range(groups)}
    if groups == len(FOUR_RANGES):
        return dict(enumerate(SCALES[scale], 1))
    if groups > size:
        raise InputError(
            f"the {scale} scale has {size} steps, too few for {groups} --tone-groups; name fewer"
        )
    return {step: (step * groups - 1) // size for step in range(1, size + 1)}


def _spellings(scale: str, step: int) -> list[str]:
    numerals = [str(step), f"{step:02}", *([ROMAN[step - 1]] if scale == "fitzpatrick" else [])]
    prefixed = [f"{prefix}{gap}{n}" for prefix in PREFIXES[scale] for gap in ("", "_") for n in numerals]
    return numerals + prefixed


def _parse_groups(text: str) -> tuple[tuple[str, ...], dict[str, int]]:
    parts = [part.partition("=") for part in text.split(",")]
    names = tuple(plain_name(name) for name, _, _ in parts)
    if not MIN_GROUPS <= len(names) <= MAX_GROUPS:
        raise InputError(f"--tone-groups takes {MIN_GROUPS} to {MAX_GROUPS} groups, light to dark, {EXAMPLE}")
    if len(set(names) - {"", NO_PERSON}) < len(names):
        raise InputError(f"--tone-groups needs distinct names other than {NO_PERSON!r}, {EXAMPLE}")
    members: dict[str, int] = {}
    for group, (_, equals, labels) in enumerate(parts):
        for label in _labels(labels) if equals else []:
            if members.setdefault(label, group) != group or (label in names and label != names[group]):
                raise InputError(f"--tone-groups puts {label!r} in two groups; keep it in one")
    return names, members


def _labels(text: str) -> list[str]:
    """The labels in `1-3` or `fair+very fair`."""
    labels = []
    for part in text.split("+"):
        span = re.fullmatch(r"\s*([0-9]{1,3})\s*-\s*([0-9]{1,3})\s*", part)
        found = [str(n) for n in range(int(span[1]), int(span[2]) + 1)] if span else [plain_name(part)]
        if not found or found[0] in ("", NO_PERSON):
            raise InputError(f"--tone-groups cannot use {part!r} as a group's labels; write groups {EXAMPLE}")
        labels += found
    return labels
