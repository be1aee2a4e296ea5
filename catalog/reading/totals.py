"""A spreadsheet's row of totals, which under numbered vector columns would pass for an item."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenrank.catalog.reading.formats import ROW

CAPTION = (
    r"(?i)^\W*(grand |overall |sub-?)?(totals?|totaal|totale|sum|summe|somme|suma|gesamt\w*|average|avg|mean)"
    r"( g[eé]n[eé]ral| \(.*\))?\W*$"
)
ROUNDING = 0.05  # of the vector's length


class Totals:
    """Finds such rows. A caption such as "Total" could be a real id, so the numbers must also add up."""

    def __init__(self, id_column: str) -> None:
        self._id_column = id_column
        self._sum: NDArray[np.float64] | float = 0.0
        self._rows = 0

    def find(self, frame: pl.DataFrame, vectors: NDArray[Any]) -> list[int]:
        """The positions in this batch of rows that hold the sum or the mean of all rows above."""
        captions = [frame[self._id_column], frame.drop(ROW).to_series(0)]
        captioned = {
            at
            for cells in captions
            if cells.dtype == pl.String
            for at in cells.str.contains(CAPTION).arg_true()
        }
        found, start = [], 0
        with np.errstate(all="ignore"):
            for at in sorted(captioned):
                self._add(vectors[start:at])
                start = at
                if self._rows > 1 and self._sums_up(vectors[at]):
                    found.append(at)
                    start += 1
            self._add(vectors[start:])
        return found

    def _add(self, vectors: NDArray[Any]) -> None:
        self._sum += np.nansum(vectors, axis=0, dtype=np.float64)
        self._rows += len(vectors)

    def _sums_up(self, vector: NDArray[Any]) -> bool:
        errors = (np.linalg.norm(vector - self._sum / rows) for rows in (1, self._rows))
        return bool(min(errors) < ROUNDING * np.linalg.norm(vector))
