"""A catalog file as a stream of checked items."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from retrieval.errors import InputError
from retrieval.items import Attributes, ItemBatch
from retrieval.reading.attributes import attribute_rows
from retrieval.reading.cells import Reading, infer_readings, without_missing
from retrieval.reading.columns import KNOWN_HEADERS, choose_columns
from retrieval.reading.formats import ROW
from retrieval.reading.ids import SeenIds, as_text, id_problems
from retrieval.reading.options import ReadOptions
from retrieval.reading.scales import SCALES, tones_for
from retrieval.reading.tables import Table
from retrieval.reading.vectors import Problems, VectorReader

MAX_EXAMPLES = 10
ALWAYS_TEXT = ("title", "image_url", "color")
NUMBERED_TONE = re.compile(r"(?i)(type|mst|monk)?[\s_-]*([0-9]+(\.0+)?|i{1,3}|iv|vi?)")


class CatalogFile:
    def __init__(self, path: Path, options: ReadOptions | None = None) -> None:
        self._options = options = options or ReadOptions()
        self.tones = tones_for(options.tone_scale, options.tone_groups)
        named = [name for name in (options.id_column, options.embedding_column, options.tone_column) if name]
        self._table = Table(path, [*KNOWN_HEADERS, *named])
        if self._table.rows == 0:
            raise self._no_items()
        self._chosen = chosen = choose_columns(self._table.headers, options)
        embedding = " … ".join(chosen.embedding[:1] + chosen.embedding[1:][-1:]) or str(options.vectors)
        self.columns: dict[str, str | None] = {
            "id": chosen.id,
            "embedding": embedding,
            "skin_tone": chosen.tone,
        }
        self.rows = self._table.rows
        self.skipped = 0
        self.skipped_examples: list[str] = []

    def batches(self) -> Iterator[ItemBatch]:
        """Never an empty batch. `skipped` and `skipped_examples` are complete once these run out."""
        self.skipped, self.skipped_examples = 0, []
        vector_reader = VectorReader(self._chosen.embedding, self._options.vectors)
        readings = self._infer_readings()
        seen = SeenIds()
        items = 0
        for frame in self._table.batches(lambda row, problem: self._reject(f"row {row}: {problem}")):
            ids = as_text(frame[self._chosen.id])
            vectors, vector_problems = vector_reader.read(frame)
            labels, groups, tone_problems = self._read_tones(frame)
            keep = self._screen(frame[ROW], ids, tone_problems | vector_problems | id_problems(ids), seen)
            if not keep.all():
                frame, ids, labels = frame.filter(keep), ids.filter(keep), labels.filter(keep)
                vectors, groups = vectors[keep.to_numpy()], groups[keep.to_numpy()]
            if frame.height:
                items += frame.height
                yield ItemBatch(
                    ids.to_list(), vectors, groups, labels.to_list(), self._attributes(frame, readings)
                )
        if not items:
            raise self._no_items()
        vector_reader.check_count()

    def _infer_readings(self) -> dict[str, Reading]:
        headers = [header for header, name in self._chosen.attributes.items() if name not in ALWAYS_TEXT]
        if not (self._table.is_text and headers):
            return {}
        return infer_readings(self._table.batches(lambda row, problem: None), headers)

    def _attributes(self, frame: pl.DataFrame, readings: dict[str, Reading]) -> list[Attributes]:
        columns = []
        for header, name in self._chosen.attributes.items():
            column = frame[header]
            if header in readings:
                column = readings[header](without_missing(column))
            elif self._table.is_text:
                column = column.str.strip_chars().replace(["NaN", "nan"], None)
            columns.append(column.alias(name))
        return attribute_rows(columns, frame.height)

    def _read_tones(self, frame: pl.DataFrame) -> tuple[pl.Series, NDArray[np.int8], Problems]:
        unlabelled = self.tones.unlabelled
        if self._chosen.tone is None:
            return pl.Series([None] * frame.height), np.full(frame.height, unlabelled, np.int8), {}
        labels = without_missing(as_text(frame[self._chosen.tone]))
        known: dict[str | None, int] = {None: unlabelled}
        unknown: dict[str, str] = {}
        for label in labels.drop_nulls().unique(maintain_order=True):
            try:
                known[label] = self.tones.group_of(label.removesuffix(".0"))
            except InputError as error:
                unknown[label] = str(error) + self._tone_hint(label)
        written = labels.to_list()
        groups = np.array([known.get(label, -1) for label in written], np.int8)
        return labels, groups, {at: unknown[written[at]] for at in np.flatnonzero(groups < 0).tolist()}

    def _tone_hint(self, label: str) -> str:
        if self._options.tone_scale:
            return f", or a step of the {self._options.tone_scale} scale, which starts at 1"
        if self.tones.aliases or not NUMBERED_TONE.fullmatch(label):
            return ", or name your own groups with --tone-groups"
        return f". Numbered tones are ambiguous, so say which scale they use: --tone-scale {'|'.join(SCALES)}"

    def _screen(self, rows: pl.Series, ids: pl.Series, problems: Problems, seen: SeenIds) -> pl.Series:
        """Which rows to keep. An id counts as used only by a row that is otherwise good."""
        keep = np.ones(len(ids), bool)
        keep[list(problems)] = False
        repeats = np.flatnonzero(keep)[seen.add(ids.filter(pl.Series(keep)))]
        keep[repeats] = False
        problems |= dict.fromkeys(repeats.tolist(), "the id repeats an earlier row's")
        for at in sorted(problems):
            item = f" (id {ids[at][:60]!r})" if ids[at] else ""
            self._reject(f"row {rows[at]}{item}: {problems[at]}")
        return pl.Series(keep)

    def _reject(self, problem: str) -> None:
        if not self._options.skip_bad_rows:
            raise InputError(f"{self._table.path}, {problem}. Fix the row, or pass --skip-bad-rows")
        self.skipped += 1
        if len(self.skipped_examples) < MAX_EXAMPLES:
            self.skipped_examples.append(problem)

    def _no_items(self) -> InputError:
        if self._table.rows != 0 and self.skipped:
            return InputError(f"every row of {self._table.path} is bad, such as {self.skipped_examples[0]}")
        return InputError(f"{self._table.path} has no items; a catalog needs at least one row")
