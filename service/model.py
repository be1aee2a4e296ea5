"""The trained engagement model, as it is stored and served."""

import io
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ranking import engagement
from ranking.arrays import Floats
from retrieval.catalog import Catalog
from retrieval.columns import Column
from retrieval.errors import InputError
from retrieval.keys import KeyIndex, Keys, Rows
from retrieval.search import Retriever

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

    def features(
        self,
        retriever: Retriever,
        catalog: Catalog,
        focal_row: int,
        rows: Rows,
        keys: Keys,
        relevance: Floats,
        saves: Keys,
        now: float,
    ) -> NDArray[np.float32]:
        liked = _NO_TASTE
        if len(saves):
            holder, saved_rows = retriever.gather(saves)
            liked = engagement.taste(holder.vectors.array, saved_rows, retriever.tone_directions)
        created, rate_rows, vectors = (
            catalog.numbers("created_at", rows),
            self.index.rows(keys),
            catalog.vectors.array,
        )
        return engagement.features(
            relevance, self.rates, rate_rows, created, now, vectors, rows, focal_row, liked, keys, saves
        )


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
