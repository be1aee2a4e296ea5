"""From a source to a catalog file, batch by batch."""

import hashlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray
from tqdm import tqdm
from xxhash import xxh3_128_digest

from evenrank.catalog.embedding.checkpoint import Checkpoint, checkpoint_for
from evenrank.catalog.embedding.options import IMAGE_MODEL, TEXT_MODEL, EmbedOptions
from evenrank.catalog.embedding.sources import FolderSource, Rows, TableSource
from evenrank.catalog.items import unit_vectors
from evenrank.catalog.reading.formats import format_of
from evenrank.catalog.writing import write_table
from evenrank.errors import InputError
lazy from evenrank.catalog.embedding.encoders import PictureEncoder, TextEncoder  # these need the embed extra
lazy from evenrank.catalog.embedding.pictures import Unreadable

FRAME_ROWS = 4096
LOGGED_PROGRESS_SECONDS = 10
EXTRA_MODULES = ("PIL", "torch", "transformers")


class Encoder(Protocol):
    def prepare(self, given: str, /) -> Any: ...
    def encode(self, prepared: list[Any]) -> NDArray[np.float32]: ...


@dataclass
class EmbedReport:
    model: str
    items: int = 0
    dimensions: int = 0
    computed: int = 0  # fewer than the items where inputs repeat, or an earlier run did some
    skipped: int = 0


def embed_catalog(source: Path, out: Path, options: EmbedOptions) -> EmbedReport:
    """Write `source` to `out` with an `embedding` column. Rows left out are named on standard error."""
    if not all(map(find_spec, EXTRA_MODULES)):
        raise InputError('the embed extra is missing; in a clone, run: pip install ".[embed]"')
    format_of(out)
    if out.is_dir() or out.resolve() == source.resolve():
        raise InputError(f"--out {out} is a folder or the source itself; name another file")
    rows = FolderSource(source, options) if source.is_dir() else TableSource(source, options)
    model = options.model or (IMAGE_MODEL if rows.has_pictures else TEXT_MODEL)
    report = EmbedReport(model)
    _say(f"Embedding {rows.description} with {model}")
    for note in rows.notes:
        _say(f"Note: {note}")

    encoder = (PictureEncoder if rows.has_pictures else TextEncoder)(model, options.device)
    with checkpoint_for(out) as checkpoint:
        if saved := checkpoint.count():
            _say(f"Resuming with {saved:,} vectors from an earlier run")
        # Write inside the checkpoint's folder, so that the next run removes what a killed one left.
        staged = checkpoint.folder / out.name
        write_table(staged, _Job(rows, encoder, checkpoint, report, options.batch_size).frames())
        if report.items:
            staged.replace(out)
    if not report.items:
        raise InputError(
            f"none of {rows.description} could be embedded; see above. A table's paths start from its "
            "own folder, and --text-column or --image-column picks another column"
        )
    return report


class _Job:
    def __init__(
        self,
        source: FolderSource | TableSource,
        encoder: Encoder,
        checkpoint: Checkpoint,
        report: EmbedReport,
        batch_size: int,
    ) -> None:
        self._source = source
        self._encoder = encoder
        self._checkpoint = checkpoint
        self._report = report
        self._batch_size = batch_size
        folder = Path(report.model)
        files = sorted(folder.rglob("*")) if folder.is_dir() else []
        self._model_stamp = repr([report.model, *map(_file_stamp, files)])

    def frames(self) -> Iterator[pl.DataFrame]:
        for problem in self._source.problems:
            self._skip(problem)
        pause = 0.1 if sys.stderr.isatty() else LOGGED_PROGRESS_SECONDS
        with tqdm(None, "Embedding", self._source.rows, unit=" items", mininterval=pause, miniters=1) as bar:
            for rows in self._source.batches(FRAME_ROWS):
                keys = [None if given is None else self._key(given) for given in rows.inputs]
                missing = {
                    key: given
                    for key, given in zip(keys, rows.inputs, strict=True)
                    if key and given and self._checkpoint.get(key) is None
                }
                bar.update(len(keys) - len(missing))
                problems: dict[bytes | None, str] = {None: "there is nothing to embed"}
                # Texts of similar length waste the least on padding.
                queue = sorted(missing, key=lambda key: len(missing[key]))
                for start in range(0, len(queue), self._batch_size):
                    batch = {key: missing[key] for key in queue[start : start + self._batch_size]}
                    problems.update(self._compute(batch).items())
                    bar.update(len(batch))
                if (frame := self._joined(rows, keys, problems)) is not None:
                    yield frame

    def _key(self, given: str) -> bytes:
        stamp = _file_stamp(Path(given)) if self._source.has_pictures else None
        return xxh3_128_digest(repr((self._model_stamp, given, stamp)).encode())

    def _compute(self, batch: dict[bytes, str]) -> dict[bytes, str]:
        """Save these inputs' vectors, and say why any has none."""
        prepared, problems = {}, {}
        for key, given in batch.items():
            try:
                prepared[key] = self._encoder.prepare(given)
            except Unreadable as error:
                problems[key] = str(error)
        if prepared:
            vectors, _ = unit_vectors(self._encoder.encode(list(prepared.values())))
            self._checkpoint.put(zip(prepared, vectors, strict=True))
            self._report.computed += len(prepared)
        return problems

    def _joined(
        self, rows: Rows, keys: list[bytes | None], problems: dict[bytes | None, str]
    ) -> pl.DataFrame | None:
        found = [self._checkpoint.get(key) if key else None for key in keys]
        for place, key, vector in zip(rows.places, keys, found, strict=True):
            if vector is None:
                self._skip(f"{place}: {problems[key]}")
        vectors = [vector for vector in found if vector is not None]
        if not vectors:
            return None
        self._report.items += len(vectors)
        self._report.dimensions = len(vectors[0])
        kept = rows.frame.filter(pl.Series([vector is not None for vector in found]))
        if self._source.has_pictures:  # the service shows a picture only if it still has this checksum
            digests = [hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in kept["image_path"]]
            kept = kept.with_columns(image_sha256=pl.Series(digests))
        return kept.with_columns(pl.Series("embedding", np.stack(vectors)))

    def _skip(self, problem: str) -> None:
        self._report.skipped += 1
        _say(f"Skipped {problem}")


def _file_stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    return (status.st_size, status.st_mtime_ns) if path.is_file() else None


def _say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
