"""`evenrank.build`."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from evenrank.api.arguments import FilePath, checked, comma_list, settings_from
from evenrank.api.threads import BLAS_LIMIT_LOCK
from evenrank.catalog.reading import CatalogFile, ReadOptions
from evenrank.errors import InputError
from evenrank.jobs import build as job
from evenrank.jobs.reconcile import Built
from evenrank.times import unix_time


@dataclass(frozen=True)
class BuildResult:
    snapshot: str  # the name of the published catalog
    items: int
    dimensions: int
    columns: dict[str, str | None]  # the columns that were read as id, embedding and skin_tone
    attributes: list[str]
    tones: dict[str, int]  # the number of items in each range
    notes: list[str]  # on how the columns were read
    skipped: int  # bad rows
    skipped_examples: list[str]
    live_changes: dict[str, int]  # the number of items, by what became of their live changes
    resumed: int  # items that an interrupted build had loaded

    @classmethod
    def of(cls, source: CatalogFile, built: Built) -> BuildResult:
        return cls(
            snapshot=built.release.snapshot,
            items=built.release.items,
            dimensions=built.dimensions,
            columns=source.columns,
            attributes=built.attributes,
            tones=dict(zip(source.tones.names, built.group_counts, strict=False)),
            notes=source.notes,
            skipped=source.skipped,
            skipped_examples=source.skipped_examples,
            live_changes=built.live,
            resumed=built.resumed,
        )


@checked
def build(
    catalog: Any,
    data: FilePath,
    *,
    id_column: str | None = None,
    embedding_column: str | None = None,
    tone_column: str | None = None,
    vectors: Any = None,
    tone_scale: str | None = None,
    tone_groups: str | Sequence[str] | None = None,
    skip_bad_rows: bool = False,
    as_of: datetime | float | str | None = None,
    force: bool = False,
    prefer_file: bool = False,
    partitions: Annotated[int, Field(ge=1, le=4096)] | None = None,
    config: FilePath | None = None,
) -> BuildResult:
    """Read a catalog and publish it in the folder `data`, whole or not at all.

    `catalog` is a file's path, or a Polars, pandas or Arrow table. `vectors` is a .npy file's path, or an array.
    The other keywords are the options of `evenrank build`.
    """
    settings, exported = settings_from(config), None if as_of is None else unix_time(as_of)
    with (
        _as_file(catalog, "table.parquet", _write_table) as file,
        _as_file(vectors, "vectors.npy", _write_vectors) if vectors is not None else nullcontext() as npy,
        BLAS_LIMIT_LOCK,
    ):
        options = ReadOptions(
            id_column=id_column,
            embedding_column=embedding_column,
            tone_column=tone_column,
            vectors=npy,
            tone_scale=tone_scale,
            tone_groups=comma_list(tone_groups),
            skip_bad_rows=skip_bad_rows,
        )
        source = CatalogFile(file, options)
        built = job.build(
            source,
            Path(data),
            settings,
            force=force,
            prefer_file=prefer_file,
            partitions=partitions,
            as_of=exported,
        )
    return BuildResult.of(source, built)


@contextmanager
def _as_file(given: Any, name: str, write: Callable[[Any, Path], None]) -> Iterator[Path]:
    """What is in memory goes through a temporary file, so that it is read by the same rules as any file."""
    if isinstance(given, str | PathLike):
        yield Path(given)
        return
    with tempfile.TemporaryDirectory(prefix="evenrank-") as folder:
        file = Path(folder, name)
        try:
            write(given, file)
        except (pa.ArrowException, pl.exceptions.PolarsError, ValueError, OverflowError) as error:
            raise InputError(f"cannot read the {file.stem}: {'; '.join(map(str, error.args))}") from None
        try:
            yield file
        except InputError as error:
            error.args = (str(error).replace(str(file), f"the {file.stem}"),)
            raise


def _write_table(table: Any, file: Path) -> None:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        table.lazy().sink_parquet(file)
    elif hasattr(table, "iloc") and hasattr(
        table, "columns"
    ):  # pandas, where a named index often holds the ids
        has_own_index = any(name is not None and name not in table.columns for name in table.index.names)
        pq.write_table(pa.Table.from_pandas(table, preserve_index=has_own_index), file)
    elif hasattr(table, "__arrow_c_stream__"):
        pq.write_table(pa.table(table), file)
    else:
        raise InputError(
            f"the catalog must be a file's path, or a Polars, pandas or Arrow table, not {type(table).__name__}"
        )


def _write_vectors(vectors: Any, file: Path) -> None:
    np.save(file, vectors, allow_pickle=False)
