"""A catalog file as a stream of checked items."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from evenrank.catalog.items import Attributes, ItemBatch
from evenrank.catalog.keys import KeyIndex
from evenrank.catalog.reading.attributes import attribute_rows
from evenrank.catalog.reading.columns import ALWAYS_TEXT, KNOWN_HEADERS, choose_columns
from evenrank.catalog.reading.formats import ROW
from evenrank.catalog.reading.ids import as_text, id_problems, repeated
from evenrank.catalog.reading.inference import Inference, infer_readings
from evenrank.catalog.reading.labels import ToneReader
from evenrank.catalog.reading.options import ReadOptions
from evenrank.catalog.reading.tables import Table
from evenrank.catalog.reading.vectors import Problems, VectorReader
from evenrank.errors import InputError

MAX_EXAMPLES = 10


class CatalogFile:
    def __init__(self, path: Path, options: ReadOptions | None = None) -> None:
        self._options = options = options or ReadOptions()
        self.skipped = 0
        self.skipped_examples: list[str] = []
        self.notes: list[str] = []  # what a user should know of how the columns were read
        self._tone_reader = ToneReader(options.tone_scale, options.tone_groups)
        self.tones = self._tone_reader.tones
        named = [name for name in (options.id_column, options.embedding_column, options.tone_column) if name]
        self._table = Table(path, [*KNOWN_HEADERS, *named])
        self.modified = path.stat().st_mtime
        if self._table.rows == 0:
            raise self._no_items()
        self._chosen = chosen = choose_columns(self._table.headers, options)
        self.columns = {"id": chosen.id, "embedding": self._name_of_vectors(), "skin_tone": chosen.tone}
        self.rows = self._table.rows

    def batches(self) -> Iterator[ItemBatch]:
        """No batch is empty. `skipped`, `skipped_examples` and `notes` are complete after the last batch."""
        self.skipped, self.skipped_examples = 0, []
        vector_reader = VectorReader(self._chosen.embedding, self._options.vectors, self._chosen.id)
        if self.rows is not None:
            vector_reader.check_count(self.rows)
        inference = self._infer_readings()
        self.notes = inference.notes
        seen = KeyIndex()
        items = 0
        for frame in self._table.batches(lambda row, problem: self._reject(f"row {row}: {problem}")):
            ids = as_text(frame[self._chosen.id])
            vectors, vector_problems = vector_reader.read(frame)
            labels, groups, tone_problems = self._tone_reader.read(frame, self._chosen.tone)
            keep = self._rows_to_keep(
                frame[ROW], ids, tone_problems | vector_problems | id_problems(ids), seen
            )
            if not keep.all():
                frame, ids, labels = frame.filter(keep), ids.filter(keep), labels.filter(keep)
                vectors, groups = vectors[keep.to_numpy()], groups[keep.to_numpy()]
            if frame.height:
                items += frame.height
                attributes = self._attributes(frame, inference)
                yield ItemBatch(ids.to_list(), vectors, groups, labels.to_list(), attributes)
        if not items:
            raise self._no_items()
        vector_reader.check_count(vector_reader.rows_read)

    def _name_of_vectors(self) -> str:
        names = self._chosen.embedding or [str(self._options.vectors)]
        return names[0] if len(names) == 1 else f"{names[0]} … {names[-1]}"

    def _infer_readings(self) -> Inference:
        def frames() -> Iterator[pl.DataFrame]:
            return self._table.batches(lambda row, problem: None)  # the main pass reports bad rows

        names = self._chosen.attributes
        if self._table.is_text:
            headers = [header for header, name in names.items() if name not in ALWAYS_TEXT]
        else:  # types are given, but dates may still be local text or a spreadsheet's numbers
            dates = [header for header, name in names.items() if name == "created_at"]
            headers = [header for header in dates if _has_local_dates(next(frames())[header])]
        texts = (pl.DataFrame([as_text(frame[header]) for header in headers]) for frame in frames())
        return infer_readings(texts, headers)

    def _attributes(self, frame: pl.DataFrame, inference: Inference) -> list[Attributes]:
        columns = []
        for header, name in self._chosen.attributes.items():
            is_text = self._table.is_text or header in inference.readings
            column = inference.read(as_text(frame[header])) if is_text else frame[header]
            columns.append(column.alias(name))
        return attribute_rows(columns, frame.height)

    def _rows_to_keep(self, rows: pl.Series, ids: pl.Series, problems: Problems, seen: KeyIndex) -> pl.Series:
        """Reports the bad rows. An id counts as used only by a row that is otherwise good."""
        keep = np.ones(len(ids), bool)
        keep[list(problems)] = False
        repeats = np.flatnonzero(keep)[repeated(ids.filter(pl.Series(keep)), seen)]
        keep[repeats] = False
        problems |= dict.fromkeys(repeats.tolist(), "the id repeats an earlier row's")
        for at in sorted(problems):
            item = f" (id {ids[at][:60]!r})" if ids[at] else ""
            self._reject(f"row {rows[at]}{item}: {problems[at]}")
        return pl.Series(keep)

    def _reject(self, problem: str) -> None:
        if not self._options.skip_bad_rows:
            raise InputError(f"{self._table.path}, {problem}. Fix or remove the row, or pass --skip-bad-rows")
        self.skipped += 1
        if len(self.skipped_examples) < MAX_EXAMPLES:
            self.skipped_examples.append(problem)

    def _no_items(self) -> InputError:
        if self.skipped:
            return InputError(f"every row of {self._table.path} is bad, such as {self.skipped_examples[0]}")
        return InputError(f"{self._table.path} has no items; a catalog needs at least one row")


def _has_local_dates(column: pl.Series) -> bool:
    if column.dtype.is_numeric():  # serial dates have five digits, and Unix times more
        return bool((column.cast(pl.Float64).drop_nans() < 100_000).all())
    return column.dtype == pl.String and not column.str.contains(r"^[0-9]{4}-[0-9]{2}-[0-9]{2}").all()
