"""The FAISS index and the table of neighbours, as files of a snapshot."""

from dataclasses import replace
from pathlib import Path

import faiss
import numpy as np
from numpy.typing import NDArray

from evenrank.catalog.snapshot import Snapshot, extend_snapshot, stored_column
from evenrank.retrieval.index import ToneIndex
from evenrank.retrieval.indexing import build_index
from evenrank.retrieval.neighbours import neighbour_table

INVERTED_FILE, NEIGHBOURS = "index.faiss", "table"
_ARRAYS = ("centroids", "lists", "sizes", "budgets")


def index_snapshot(folder: Path) -> None:
    vectors, groups, counts = (stored_column(folder, name) for name in ("vectors", "groups", "group-counts"))
    index = build_index(vectors, groups, len(counts))
    with (folder / INVERTED_FILE).open("wb") as file:
        faiss.write_index(index.inverted_file, faiss.PyCallbackIOWriter(file.write))
    index = replace(
        index, inverted_file=None
    )  # finding the neighbours does not need it, and needs the memory
    arrays = {name: getattr(index, name) for name in _ARRAYS} | {NEIGHBOURS: neighbour_table(index, vectors)}
    extend_snapshot(folder, arrays, written=[INVERTED_FILE])


def load_index(snapshot: Snapshot) -> tuple[ToneIndex, NDArray[np.int32]]:
    """The index, and each indexed item's neighbours."""
    inverted_file = faiss.read_index(str(snapshot.folder / INVERTED_FILE), faiss.IO_FLAG_MMAP_IFC)
    index = ToneIndex(inverted_file, *(snapshot.columns[name].values for name in _ARRAYS))
    return index, snapshot.columns[NEIGHBOURS].values
