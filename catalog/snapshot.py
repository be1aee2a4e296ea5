"""A snapshot: one catalog with its index, as a folder of checksummed files that never change."""

import mmap
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm
from xxhash import xxh3_64, xxh3_64_hexdigest

from evenrank.catalog.attributes import KnownAttributes
from evenrank.catalog.columns import Column
from evenrank.catalog.files import sync
from evenrank.catalog.geometry import Geometry
from evenrank.catalog.items import ItemBatch
from evenrank.catalog.table import FileTones, ItemTable
from evenrank.catalog.tones import Tones
from evenrank.errors import InputError

FORMAT = 1
MANIFEST, FILE_TONES = "manifest.json", "file-tones"


class StoredFile(msgspec.Struct):
    checksum: str
    size: int  # without spare rows
    dtype: str = "|u1"
    width: list[int] = []
    spare: int = 0  # bytes


class Manifest(msgspec.Struct):
    created: float
    tones: Tones
    attributes: list[str]
    files: dict[str, StoredFile]


class _ManifestFile(msgspec.Struct):
    format: int
    checksum: str = ""
    manifest: msgspec.Raw = msgspec.Raw(b"null")


@dataclass
class Snapshot:
    folder: Path
    table: ItemTable
    geometry: Geometry
    columns: dict[str, Column]  # every file, those of the index included


def write_snapshot(
    folder: Path,
    tones: Tones,
    batches: Iterable[ItemBatch],
    rows: int | None,
    *,
    attributes: KnownAttributes | None = None,
    file_tones: FileTones | None = None,
) -> Geometry:
    """Read the items and store them. The snapshot is complete only after `index_snapshot`.

    A snapshot of a catalog with live changes is given that catalog's known attributes and file tones.
    """
    table, geometry = None, None
    with tqdm(total=rows, desc="Reading", unit=" items", mininterval=1) as progress:
        for batch in batches:
            if table is None or geometry is None:
                table = ItemTable.empty(tones, batch.vectors.shape[1], room=rows or 0)
                geometry = Geometry.empty(tones.unlabelled + 1, table.dimensions)
            table.append(batch)
            geometry.add(batch)
            progress.update(len(batch.ids))
    if table is None or geometry is None or not table.rows:
        raise InputError("there are no items to build a catalog from")
    table.declare((attributes or {}).items())
    columns = table.columns() | {
        "group-counts": Column.of(geometry.counts),
        "group-sums": Column.of(geometry.sums),
    }
    files = {name: _write(folder / name, column.values, spare=True) for name, column in columns.items()}
    if file_tones is not None:
        files[FILE_TONES] = _write(
            folder / FILE_TONES, np.frombuffer(msgspec.json.encode(file_tones), np.uint8)
        )
    _write_manifest(folder, Manifest(time.time(), tones, list(table.attributes), files))
    return geometry


def stored_column(folder: Path, name: str) -> NDArray[Any]:
    return _map(folder / name, _read_manifest(folder).files[name]).values


def extend_snapshot(folder: Path, arrays: dict[str, NDArray[Any]], written: Iterable[str] = ()) -> None:
    """Add those arrays to a snapshot that is not yet published, and the files that the caller has written there."""
    manifest = _read_manifest(folder)
    for name in written:
        sync(folder / name)
        size = (folder / name).stat().st_size
        manifest.files[name] = StoredFile(_checksum(folder / name, size), size)
    manifest.files |= {name: _write(folder / name, values) for name, values in arrays.items()}
    _write_manifest(folder, manifest)


def load_snapshot(folder: Path) -> Snapshot:
    manifest = _read_manifest(folder)
    paths = [folder / name for name in manifest.files]
    with ThreadPoolExecutor(4) as pool:
        for path, intact in zip(paths, pool.map(_intact, paths, manifest.files.values()), strict=True):
            if not intact:
                raise _damaged(path)
    columns = {name: _map(folder / name, stored) for name, stored in manifest.files.items()}
    geometry = Geometry(columns["group-counts"].values, columns["group-sums"].values)
    table = ItemTable(manifest.tones, columns, manifest.attributes)
    if FILE_TONES in columns:
        table.file_tones = msgspec.json.decode(columns[FILE_TONES].values.data, type=FileTones)
    return Snapshot(folder, table, geometry, columns)


def _intact(path: Path, stored: StoredFile) -> bool:
    whole = path.is_file() and path.stat().st_size == stored.size + stored.spare
    return whole and _checksum(path, stored.size) == stored.checksum


def _write(path: Path, values: NDArray[np.generic], spare: bool = False) -> StoredFile:
    room = (len(values) // 8 + 1024) * values[:1].nbytes if spare else 0
    with path.open("wb") as file:
        file.write(values.data)
        file.truncate(values.nbytes + room)  # a hole, which takes no disk
    sync(path)
    return StoredFile(
        xxh3_64_hexdigest(values.data), values.nbytes, values.dtype.str, list(values.shape[1:]), room
    )


def _map(path: Path, stored: StoredFile) -> Column:
    if not stored.size:
        return Column.empty(stored.dtype, *stored.width)
    with path.open("rb") as file:
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    array = np.frombuffer(pages, stored.dtype).reshape(-1, *stored.width)
    return Column(array, stored.size // array[:1].nbytes)


def _checksum(path: Path, size: int) -> str:
    digest, block = xxh3_64(), memoryview(bytearray(1 << 18))
    with path.open("rb", buffering=0) as file:
        while size and (count := file.readinto(block[:size])):
            digest.update(block[:count])
            size -= count
    return digest.hexdigest()


def _write_manifest(folder: Path, manifest: Manifest) -> None:
    body = msgspec.json.encode(manifest)
    stored = _ManifestFile(FORMAT, xxh3_64_hexdigest(body), msgspec.Raw(body))
    (folder / MANIFEST).write_bytes(msgspec.json.encode(stored))
    sync(folder / MANIFEST)


def _read_manifest(folder: Path) -> Manifest:
    try:
        stored = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=_ManifestFile)
    except FileNotFoundError, ValueError:
        raise _damaged(folder / MANIFEST) from None
    if stored.format > FORMAT:
        raise InputError(f"the snapshot {folder} has format {stored.format}; upgrade evenrank to read it")
    if xxh3_64_hexdigest(bytes(stored.manifest)) != stored.checksum:
        raise _damaged(folder / MANIFEST)
    return msgspec.json.decode(stored.manifest, type=Manifest)


def _damaged(path: Path) -> InputError:
    return InputError(
        f"the snapshot file {path} is damaged; run `evenrank build` again, or `evenrank rollback catalog`"
    )
