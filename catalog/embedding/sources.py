"""What to embed: a folder of pictures, or a table with picture paths or text."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from evenrank.catalog.embedding.options import EmbedOptions
from evenrank.catalog.reading.columns import (
    ALWAYS_TEXT,
    ID,
    KNOWN_HEADERS,
    TONE,
    listed,
    matching,
    named_column,
)
from evenrank.catalog.reading.formats import ROW
from evenrank.catalog.reading.inference import infer_readings
from evenrank.catalog.reading.tables import Table
from evenrank.catalog.tones import plain_name
from evenrank.errors import InputError

PICTURE = r"(?i)\.(jpe?g|jfif|png|webp|gif|bmp|tiff?|avif|heic|heif)$"
URL = "://|^//"
TITLES = ("title", "name", "product_title", "product_name", "text")
PICTURE_COLUMNS = ("image_path", "image_sha256")
SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Rows:
    frame: pl.DataFrame  # the catalog's columns, all but the embedding
    inputs: list[str | None]  # each row's text, or its picture's absolute path
    places: list[str]  # how a message names each row


class FolderSource:
    has_pictures = True

    def __init__(self, folder: Path, options: EmbedOptions) -> None:
        if options.image_column or options.text_columns or options.id_column:
            raise InputError(f"{folder} is a folder, which has no columns; drop the flag, or name a table")
        self._folder = folder.resolve()
        self.notes: list[str] = []
        self.problems: list[str] = []
        self._ids = sorted(self._find_pictures())
        if not self._ids:
            raise InputError(f"{folder} holds no pictures (.jpg, .png, .webp and the like); check the path")
        self.rows = len(self._ids)
        self.description = f"the pictures in {folder}"

    def batches(self, size: int) -> Iterator[Rows]:
        for start in range(0, self.rows, size):
            ids = self._ids[start : start + size]
            paths: list[str | None] = [str(self._folder / item) for item in ids]
            columns = {
                "id": ids,
                "title": [Path(item).stem.replace("_", " ") for item in ids],
                "category": [item.rpartition("/")[0] or None for item in ids],
                "image_path": paths,
            }
            yield Rows(pl.DataFrame(columns, dict.fromkeys(columns, pl.String)), paths, ids)

    def _find_pictures(self) -> Iterator[str]:
        walk = os.walk(self._folder, onerror=lambda error: self.problems.append(str(error)), followlinks=True)
        for parent, folders, files in walk:
            here = Path(parent)
            if here.is_symlink() and any(here.samefile(above) for above in here.parents):
                folders.clear()  # a link back up the tree
                continue
            folders[:] = [name for name in folders if not name.startswith(".")]
            for name in files:
                if re.search(PICTURE, name) and not name.startswith("."):
                    item = (here / name).relative_to(self._folder).as_posix()
                    if re.search("[\ud800-\udfff]", item):
                        self.problems.append(f"{item!a}: the file's name is not UTF-8")
                    else:
                        yield item


class TableSource:
    def __init__(self, path: Path, options: EmbedOptions) -> None:
        named = [name for name in (options.image_column, options.id_column, *options.text_columns) if name]
        self._table = table = Table(path, [*KNOWN_HEADERS, *TITLES, "image_path", *named])
        self._folder = path.absolute().parent
        self.problems: list[str] = []
        self.rows = sum(frame.height for frame in table.batches())
        if not self.rows:
            raise InputError(f"{path} has no rows to embed")
        sample = next(frame for frame in table.batches() if frame.height).head(SAMPLE_ROWS).drop(ROW)
        self.has_pictures, self._columns = _choose_inputs(sample, options)
        self.description = f"the {'pictures' if self.has_pictures else 'text'} in {listed(self._columns)}"
        self._ids = matching(table.headers, ID.names)
        if options.id_column:
            self._ids = [named_column(table.headers, options.id_column, ID.flag)]
        # Parquet and JSON Lines keep cells as they are, so a CSV's are read here as `build` would read them.
        untouched = {*self._ids, *matching(table.headers, ["embedding"])}
        self._text_cells = [header for header in table.headers if table.is_text and header not in untouched]
        words = matching(table.headers, [*TONE.names, *ALWAYS_TEXT])
        typed = [name for name in self._text_cells if name not in words]
        self._inference = infer_readings(table.batches(), typed)
        self.notes = self._inference.notes

    def batches(self, size: int) -> Iterator[Rows]:
        done = 0
        for batch in self._table.batches():
            for frame in batch.iter_slices(size):
                inputs = self._inputs(frame)
                kept = frame.drop(ROW, *matching(frame.columns, ["embedding"])).with_columns(
                    self._inference.read(frame[header]) for header in self._text_cells
                )
                if self.has_pictures:
                    # `Image Path` beside our `image_path` would be refused by `build`.
                    kept = kept.drop(name for name in kept.columns if plain_name(name) in PICTURE_COLUMNS)
                    kept = kept.with_columns(image_path=pl.Series(inputs, dtype=pl.String))
                if not self._ids:
                    numbers = pl.int_range(done + 1, done + 1 + frame.height, eager=True).cast(pl.String)
                    kept.insert_column(0, numbers.alias("id"))
                done += frame.height
                yield Rows(kept, inputs, [f"row {row}" for row in frame[ROW]])

    def _inputs(self, frame: pl.DataFrame) -> list[str | None]:
        texts = [" ".join(filter(None, map(_words, cells))) for cells in frame[self._columns].iter_rows()]
        if self.has_pictures:
            return [os.path.normpath(self._folder / text) if text else None for text in texts]
        return [text or None for text in texts]


def _words(cell: object) -> str:
    if isinstance(cell, list):
        return ", ".join(filter(None, map(_words, cell)))
    return "" if cell is None or cell != cell else str(cell).strip()


def _choose_inputs(sample: pl.DataFrame, options: EmbedOptions) -> tuple[bool, list[str]]:
    """Whether to embed pictures, and the columns to read."""
    headers = sample.columns
    if options.image_column and options.text_columns:
        raise InputError("one model embeds either pictures or text; give --image-column or --text-column")
    if options.text_columns:
        return False, [named_column(headers, name, "--text-column") for name in options.text_columns]
    if options.image_column:
        column = named_column(headers, options.image_column, "--image-column")
        if _mostly(sample[column], URL):
            raise InputError(f"the column {column!r} holds URLs; download the pictures and give their paths")
        return True, [column]
    pictures = [column for column in sample if _mostly(column, PICTURE)]
    paths = [column.name for column in pictures if not _mostly(column, URL)]
    paths = matching(paths, ["image_path"]) or paths
    if len(paths) > 1:
        raise InputError(f"the pictures could be any of {listed(paths)}; pick one with --image-column")
    if paths:
        return True, paths
    titles = [header for name in TITLES for header in matching(headers, [name])]
    if texts := titles[:1] + matching(headers, ["description"]):
        return False, texts
    raise InputError(
        f"no title or picture paths among {listed(headers)}; name them with --text-column or --image-column"
    )


def _mostly(column: pl.Series, pattern: str) -> bool:
    if column.dtype != pl.String:
        return False
    return 2 * column.str.strip_chars().str.contains(pattern).sum() > column.count()
