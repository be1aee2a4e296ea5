"""Skin-tone ranges, and the labels that stand for them."""

import re
from dataclasses import dataclass, field

from evenrank.errors import InputError

FOUR_RANGES = ("lightest", "second_lightest", "second_darkest", "darkest")
NO_PERSON = "none"


def plain_name(text: str) -> str:
    """One spelling for a header or label, whatever its case, spacing or hyphens."""
    return re.sub(r"[\s_-]+", "_", text.strip().casefold())


@dataclass(frozen=True)
class Tones:
    """Ordered ranges, light to dark. An item's group is its range's index, or `unlabelled`."""

    names: tuple[str, ...] = FOUR_RANGES
    aliases: dict[str, int] = field(default_factory=dict)  # further plain labels, such as a scale's numbers

    @property
    def unlabelled(self) -> int:
        return len(self.names)

    def name_of(self, group: int) -> str | None:
        return self.names[group] if group < self.unlabelled else None

    def group_of(self, label: str | None) -> int:
        plain = plain_name(label or "")
        if plain in ("", NO_PERSON):
            return self.unlabelled
        if plain in self.names:
            return self.names.index(plain)
        if plain in self.aliases:
            return self.aliases[plain]
        hint = "; numbered tones need --tone-scale" if plain.isdecimal() and not self.aliases else ""
        raise InputError(
            f"unknown skin tone {label!r}; use one of {', '.join(self.names)} or {NO_PERSON}{hint}"
        )
