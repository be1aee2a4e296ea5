"""Vectors from lists, from lists written as text, from numbered columns or from a .npy file."""

from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenrank.catalog.items import MAX_DIMENSIONS, unit_vectors
from evenrank.catalog.reading.cells import plain_minus
from evenrank.catalog.reading.ids import as_text
from evenrank.catalog.reading.totals import Totals
from evenrank.errors import InputError

Problems = dict[int, str]  # what is wrong, by position in the batch
NOT_A_LIST = "not a list of two or more numbers, such as [0.1, 0.2]"
NUMPY_WRAPPING = r"(np\.float\d+|array|tensor)\(|,\s*dtype=[\w.]+|\)"


class VectorReader:
    """Gives each batch's unit vectors. The first batch's most common length is the catalog's dimension."""

    def __init__(self, columns: list[str], npy: Path | None, id_column: str) -> None:
        self._columns = columns
        self._npy = npy
        self._matrix = None if npy is None else _open_npy(npy)
        self.rows_read = 0
        self._dimension = 0
        self._totals = Totals(id_column)

    def read(self, frame: pl.DataFrame) -> tuple[NDArray[np.float32], Problems]:
        problems: Problems = {}
        start, self.rows_read = self.rows_read, self.rows_read + frame.height
        if self._matrix is not None:
            raw = np.asarray(self._matrix[start : self.rows_read])
            if len(raw) < frame.height:
                raise self._mismatch(self._matrix, f"at least {self.rows_read:,}")
        elif len(self._columns) > 1:
            raw, problems = self._from_columns(frame)
        else:
            raw, problems = self._from_lists(frame[self._columns[0]])
        if raw.shape[1] > MAX_DIMENSIONS:
            raise InputError(f"vectors of {raw.shape[1]} dimensions are over the limit of {MAX_DIMENSIONS}")
        vectors, usable = unit_vectors(raw)
        for at in np.flatnonzero(~usable).tolist():
            fault = "holds NaN, infinity or something that is not a number" if raw[at].any() else "is zero"
            problems.setdefault(at, f"the vector {fault}")
        return vectors, problems

    def check_count(self, table_rows: int) -> None:
        if self._matrix is not None and len(self._matrix) != table_rows:
            raise self._mismatch(self._matrix, f"{table_rows:,}")

    def _mismatch(self, matrix: NDArray[Any], table_rows: str) -> InputError:
        return InputError(
            f"{self._npy} has {len(matrix):,} vectors and the table has {table_rows} rows; "
            "they must match row for row"
        )

    def _from_columns(self, frame: pl.DataFrame) -> tuple[NDArray[Any], Problems]:
        numbers = pl.DataFrame([_numbers(frame[name]) for name in self._columns])
        raw = numbers.to_numpy(order="c")
        problems = dict.fromkeys(self._totals.find(frame, raw), "it sums up the rows above, and is no item")
        for column in numbers:
            for at in column.is_null().arg_true() if column.has_nulls() else ():
                if at not in problems:
                    cell = frame[column.name][at]
                    found = "nothing" if cell is None else repr(cell[:40])
                    problems[at] = f"the vector has {found} in {column.name!r}, where a number is needed"
        return raw, problems

    def _from_lists(self, column: pl.Series) -> tuple[NDArray[Any], Problems]:
        lists = _as_lists(column)
        lengths = lists.list.len().fill_null(0).to_numpy()
        if not self._dimension and (lengths > 1).any():
            self._dimension = mode(lengths[lengths > 1].tolist())
        dimension = self._dimension or 2
        fits = lengths == dimension
        values = lists.filter(pl.Series(fits)).explode(empty_as_null=False)
        raw = _numbers(values).to_numpy().reshape(-1, dimension)
        if not fits.all():
            padded = np.zeros((len(fits), dimension), raw.dtype)
            padded[fits] = raw
            raw = padded
        problems = {at: self._length_problem(int(lengths[at])) for at in np.flatnonzero(~fits).tolist()}
        if column.dtype == pl.String:
            for at in np.flatnonzero(lengths == 1).tolist():  # such as a spreadsheet's #N/A
                problems[at] = f"the vector is {column[at][:40]!r}, {NOT_A_LIST}"
            shortened = column.str.contains("...", literal=True).arg_true()
            problems |= dict.fromkeys(shortened, "the vector was shortened with '...' when it was saved")
        return raw, problems

    def _length_problem(self, length: int) -> str:
        if length == 0:
            return "the vector is missing"
        if not self._dimension:
            return f"the vector is {NOT_A_LIST}"
        return f"the vector has length {length} where the others have {self._dimension}"


def _as_lists(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.Array):
        return column.arr.to_list()
    if isinstance(column.dtype, pl.List):
        return column
    text = as_text(column)
    if text.str.contains(")", literal=True).any():
        text = text.str.replace_all(NUMPY_WRAPPING, "")
    text = text.str.strip_chars("[]{}( \t\r\n").replace("", None)
    text = text.str.replace_all(", ", ",", literal=True)  # far quicker than stripping each number
    has_commas = text.str.contains(",", literal=True).fill_null(True)
    if not has_commas.all():
        text = text.zip_with(has_commas, text.str.replace_all(r"\s*[;|]\s*|\s+", ","))
    return text.str.split(",")


def _numbers(values: pl.Series) -> pl.Series:
    """Floats, with null for anything that is not a number."""
    if values.dtype in (pl.Float32, pl.Float64):
        return values
    if values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null):
        return values.cast(pl.Float64)
    if values.dtype != pl.String:
        raise InputError(f"the vectors in {values.name!r} hold {values.dtype}; save a flat list of numbers")
    numbers = values.cast(pl.Float64, strict=False)
    if numbers.null_count() > values.null_count():  # spaces, or a spreadsheet's decimal commas
        plain = plain_minus(values.str.strip_chars()).str.replace(",", ".", literal=True)
        return plain.cast(pl.Float64, strict=False)
    return numbers


def _open_npy(path: Path) -> NDArray[Any]:
    try:
        matrix: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read --vectors {path} ({error}); save a matrix with numpy.save") from error
    if matrix.ndim != 2 or matrix.shape[1] < 2 or matrix.dtype.kind not in "fiu":
        raise InputError(
            f"--vectors {path} holds {matrix.dtype} in the shape {matrix.shape}; "
            "it needs a row of two or more numbers for each item"
        )
    return matrix
