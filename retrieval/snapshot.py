"""A snapshot: one catalog with its index, as a folder of checksummed files that never change."""

import mmap
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import faiss
import msgspec
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm
from xxhash import xxh3_64, xxh3_64_hexdigest

from retrieval.attributes import KnownAttributes
from retrieval.catalog import Catalog, FileTones
from retrieval.columns import Column
from retrieval.data_folder import sync
from retrieval.errors import InputError
from retrieval.geometry import Geometry
from retrieval.index import ToneIndex
from retrieval.indexing import build_index
from retrieval.items import ItemBatch
from retrieval.neighbours import neighbour_table
from retrieval.tones import Tones

FORMAT = 1
MANIFEST, INDEX, FILE_TONES = "manifest.json", "index.faiss", "file-tones"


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


class _Sealed(msgspec.Struct):
    format: int
    checksum: str = ""
    manifest: msgspec.Raw = msgspec.Raw(b"null")


@dataclass
class Snapshot:
    name: str
    catalog: Catalog
    geometry: Geometry
    index: ToneIndex
    table: NDArray[np.int32]


def write_snapshot(
    folder: Path,
    tones: Tones,
    batches: Iterable[ItemBatch],
    rows: int | None,
    attributes: KnownAttributes | None = None,
    file_tones: FileTones | None = None,
) -> Geometry:
    """Read the items and store them. The snapshot is complete only after `index_snapshot`.

    A snapshot of a catalog with live changes is given that catalog's known attributes and file tones.
    """
    catalog, geometry = None, None
    with tqdm(total=rows, desc="Reading", unit=" items", mininterval=1) as progress:
        for batch in batches:
            if catalog is None or geometry is None:
                catalog = Catalog.empty(tones, batch.vectors.shape[1], room=rows or 0)
                geometry = Geometry.empty(tones.unlabelled + 1, catalog.dimensions)
            catalog.append(batch)
            geometry.add(batch)
            progress.update(len(batch.ids))
    if catalog is None or geometry is None or not catalog.rows:
        raise InputError("there are no items to build a catalog from")
    catalog.declare((attributes or {}).items())
    columns = catalog.columns() | {
        "group-counts": Column.of(geometry.counts),
        "group-sums": Column.of(geometry.sums),
    }
    files = {name: _write(folder / name, column.values, spare=True) for name, column in columns.items()}
    if file_tones is not None:
        files[FILE_TONES] = _write(
            folder / FILE_TONES, np.frombuffer(msgspec.json.encode(file_tones), np.uint8)
        )
    _seal(folder, Manifest(time.time(), tones, list(catalog.attributes), files))
    return geometry


def index_snapshot(folder: Path) -> None:
    manifest = _unseal(folder)
    vectors, groups = (_map(folder / name, manifest.files[name]).values for name in ("vectors", "groups"))
    index = build_index(vectors, groups, manifest.tones.unlabelled + 1)
    with (folder / INDEX).open("wb") as file:
        faiss.write_index(index.inverted_file, faiss.PyCallbackIOWriter(file.write))
    sync(folder / INDEX)
    size = (folder / INDEX).stat().st_size
    manifest.files[INDEX] = StoredFile(_checksum(folder / INDEX, size), size)
    for name in ("centroids", "lists", "sizes", "budgets"):
        manifest.files[name] = _write(folder / name, getattr(index, name))
    index = replace(index, inverted_file=None)  # the table does not need it, and does need the memory
    manifest.files["table"] = _write(folder / "table", neighbour_table(index, vectors))
    _seal(folder, manifest)


def load_snapshot(folder: Path) -> Snapshot:
    manifest = _unseal(folder)
    paths = [folder / name for name in manifest.files]
    with ThreadPoolExecutor(4) as pool:
        for path, intact in zip(paths, pool.map(_intact, paths, manifest.files.values()), strict=True):
            if not intact:
                raise _damaged(path)
    columns = {name: _map(folder / name, stored) for name, stored in manifest.files.items() if name != INDEX}
    index = ToneIndex(
        faiss.read_index(str(folder / INDEX), faiss.IO_FLAG_MMAP_IFC),
        *(columns[name].values for name in ("centroids", "lists", "sizes", "budgets")),
    )
    geometry = Geometry(columns["group-counts"].values, columns["group-sums"].values)
    catalog = Catalog(manifest.tones, columns, manifest.attributes)
    if FILE_TONES in columns:
        catalog.file_tones = msgspec.json.decode(columns[FILE_TONES].values.data, type=FileTones)
    return Snapshot(folder.name, catalog, geometry, index, columns["table"].values)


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


def _seal(folder: Path, manifest: Manifest) -> None:
    body = msgspec.json.encode(manifest)
    sealed = _Sealed(FORMAT, xxh3_64_hexdigest(body), msgspec.Raw(body))
    (folder / MANIFEST).write_bytes(msgspec.json.encode(sealed))
    sync(folder / MANIFEST)


def _unseal(folder: Path) -> Manifest:
    try:
        sealed = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=_Sealed)
    except FileNotFoundError, ValueError:
        raise _damaged(folder / MANIFEST) from None
    if sealed.format > FORMAT:
        raise InputError(f"the snapshot {folder} has format {sealed.format}; upgrade evenrank to read it")
    if xxh3_64_hexdigest(bytes(sealed.manifest)) != sealed.checksum:
        raise _damaged(folder / MANIFEST)
    return msgspec.json.decode(sealed.manifest, type=Manifest)


def _damaged(path: Path) -> InputError:
    return InputError(
        f"the snapshot file {path} is damaged; run `evenrank build` again, or `evenrank rollback catalog`"
    )
