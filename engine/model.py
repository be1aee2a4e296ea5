"""The trained engagement model, as it is stored and served."""

import io
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from evenrank.catalog.columns import Column
from evenrank.catalog.keys import KeyIndex, Keys
from evenrank.catalog.protocol import Catalog
from evenrank.errors import InputError
from evenrank.ranking import engagement
from evenrank.ranking.arrays import Floats
from evenrank.retrieval.search import Candidates

FORMAT = 1
_ARRAYS = ("coefficients", "intercepts", "base_rates", "position_effects")
_NO_TASTE = np.empty(0, np.float32)


@dataclass
class ItemHistory:
    keys: Keys
    rates: NDArray[np.float32]  # items × actions; see engagement.item_rates
    index: KeyIndex = field(init=False)

    def __post_init__(self) -> None:
        self.index = KeyIndex(Column.of(self.keys))

    def features(self, catalog: Catalog, found: Candidates, saves: Keys, now: float) -> NDArray[np.float32]:
        liked = _NO_TASTE
        if len(saves):
            holder, saved_rows = catalog.gather(saves)
            liked = engagement.taste(holder.vectors.array, saved_rows, catalog.tone_directions)
        shown = engagement.Shown(
            found.rows,
            found.keys,
            found.relevance,
            found.table.numbers("created_at", found.rows),
            self.index.rows(found.keys),
        )
        context = engagement.Context(now, found.focal_row, liked, saves)
        return engagement.features(shown, context, found.table.vectors.array, self.rates)


@dataclass
class Model:
    name: str
    history: ItemHistory
    trained_through: float  # the time of the last list that it has seen
    coefficients: Floats  # actions × features
    intercepts: Floats  # at a typical position
    base_rates: Floats
    position_effects: Floats  # actions × positions; for judging it on a log, never for serving

    @classmethod
    def untrained(cls) -> Model:
        """One that finds every item as engaging as any other."""
        actions = len(engagement.ACTIONS)
        history = ItemHistory(np.empty(0, np.int64), np.empty((0, actions), np.float32))
        coefficients = np.zeros((actions, len(engagement.FEATURES)))
        return cls(
            "", history, 0.0, coefficients, np.zeros(actions), np.full(actions, 0.5), np.zeros((actions, 0))
        )

    @cached_property
    def slopes(self) -> dict[str, float]:
        """How fast each action's lift rises with relevance, for an item of average engagement."""
        slopes = self.coefficients[:, engagement.RELEVANCE] * (1 - self.base_rates)
        return dict(zip(engagement.ACTIONS, slopes.tolist(), strict=True))

    def lifts(self, catalog: Catalog, found: Candidates, saves: Keys, now: float) -> dict[str, Floats]:
        """For each action, how much likelier than average it is on each candidate, for a user with those saves."""
        matrix = self.history.features(catalog, found, saves, now)
        lifts = engagement.lifts(matrix, self.coefficients, self.intercepts, self.base_rates)
        return dict(zip(engagement.ACTIONS, lifts, strict=True))

    def encode(self) -> bytes:
        buffer = io.BytesIO()
        arrays = {name: getattr(self, name) for name in ("trained_through", *_ARRAYS)}
        np.savez(buffer, format=FORMAT, keys=self.history.keys, rates=self.history.rates, **arrays)
        return buffer.getvalue()

    @classmethod
    def decode(cls, name: str, stored: bytes) -> Model:
        arrays = np.load(io.BytesIO(stored), allow_pickle=False)
        if arrays["format"] > FORMAT:
            raise InputError(f"the model {name} has format {arrays['format']}; upgrade evenrank to read it")
        history = ItemHistory(arrays["keys"], arrays["rates"])
        return cls(name, history, float(arrays["trained_through"]), *(arrays[part] for part in _ARRAYS))
