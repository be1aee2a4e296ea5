"""A column of tone labels as each item's group."""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenrank.catalog.reading.cells import without_missing
from evenrank.catalog.reading.ids import as_text
from evenrank.catalog.reading.scales import SCALES, tones_for
from evenrank.errors import InputError

NUMBERED_TONE = re.compile(r"(?i)(type|mst|monk)?[\s_-]*([0-9]+(\.0+)?|i{1,3}|iv|vi?)")
ASK_FOR_SCALE = f"Numbered tones are ambiguous, so name their scale: --tone-scale {'|'.join(SCALES)}"


class ToneReader:
    def __init__(self, scale: str | None, groups: str | None) -> None:
        self.tones = tones_for(scale, groups)
        self._scale = scale
        self._has_seen_a_tone = False

    def read(
        self, frame: pl.DataFrame, header: str | None
    ) -> tuple[pl.Series, NDArray[np.int8], dict[int, str]]:
        """The labels as written, their groups, and what is wrong by position."""
        unlabelled = self.tones.unlabelled
        if header is None:
            return pl.Series([None] * frame.height), np.full(frame.height, unlabelled, np.int8), {}
        labels = without_missing(as_text(frame[header]))
        known: dict[str, int] = {}
        unknown: dict[str, str] = {}
        for label in labels.drop_nulls().unique(maintain_order=True):
            try:
                known[label] = self.tones.group_of(label.removesuffix(".0"))
            except InputError as error:
                unknown[label] = str(error) + self._hint(label)
        self._has_seen_a_tone |= any(group < unlabelled for group in known.values())
        numbered = [label for label in unknown if self._needs_scale(label)]
        if numbered and not self._has_seen_a_tone:  # skipping such rows would leave only the unlabelled
            raise InputError(f"the column {header!r} holds tones such as {numbered[0]!r}. {ASK_FOR_SCALE}")
        groups = labels.replace_strict(known, default=unlabelled, return_dtype=pl.Int8).to_numpy(
            writable=True
        )
        return labels, groups, {at: unknown[labels[at]] for at in labels.is_in(list(unknown)).arg_true()}

    def _needs_scale(self, label: str) -> bool:
        return not self.tones.aliases and bool(NUMBERED_TONE.fullmatch(label))

    def _hint(self, label: str) -> str:
        if self._scale:
            return f", or a step of the {self._scale} scale, which starts at 1"
        return f". {ASK_FOR_SCALE}" if self._needs_scale(label) else ", or name your own with --tone-groups"
