"""What a team would assemble instead: FastAPI and uvicorn, FAISS HNSW for the top 200, pyversity's DPP.

It imports nothing of evenrank, so that its start and its memory are its own.
"""

from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any

import faiss
import msgspec
import numpy as np
import typer
import uvicorn
from fastapi import FastAPI, Response
from numpy.typing import NDArray
from pydantic import BaseModel
from pyversity import diversify

CANDIDATES = 200
LINKS = 16
EXACT_UP_TO = 20_000  # so few items pass a filter that scanning them beats walking the graph
TONES = ("lightest", "second_lightest", "second_darkest", "darkest")
COLUMNS = ("id", "skin_tone", "brand", "price")
Rows = NDArray[np.int64]
Floats = NDArray[np.float32]
cli = typer.Typer()


class Query(BaseModel):
    item_id: str | None = None
    embedding: list[float] | None = None
    k: int = 20
    filters: dict[str, list[str] | dict[str, float]] | None = None  # any of some values, or {"gte": x}
    max_per: dict[str, int] = {}
    cursor: str | None = None


class Nearest(BaseModel):
    item_id: str
    ef_search: int = CANDIDATES


class Candidate(BaseModel):
    id: str
    score: float
    skin_tone: str | None = None
    embedding: list[float] | None = None


class Rerank(BaseModel):
    candidates: list[Candidate]
    k: int = 20


def one_hot(tones: list[str | None]) -> Floats:
    """Unlabelled items count as a fifth tone."""
    columns = [TONES.index(tone) if tone else len(TONES) for tone in tones]
    return np.eye(len(TONES) + 1, dtype=np.float32)[columns]


class Peer:
    def __init__(self, folder: Path) -> None:
        self.index = faiss.read_index(str(folder / "hnsw.faiss"))
        flat = faiss.downcast_index(self.index.storage)
        self.vectors: Floats = faiss.rev_swig_ptr(flat.get_xb(), flat.ntotal * flat.d).reshape(-1, flat.d)
        with np.load(folder / "columns.npz") as stored:
            self.ids: list[str] = stored["id"].tolist()
            self.tones: list[str | None] = [(*TONES, None)[tone] for tone in stored["skin_tone"].tolist()]
            self.columns = {"brand": stored["brand"], "price": stored["price"]}
            self.brands = {name: code for code, name in enumerate(stored["brands"].tolist())}
        self.rows = {item_id: row for row, item_id in enumerate(self.ids)}
        self._passing = lru_cache(8)(self._filter)

    def related(self, query: Query) -> dict[str, Any]:
        shown = [int(row) for row in query.cursor.split(",")] if query.cursor else []
        if query.item_id is None:
            vector, barred = np.array(query.embedding, np.float32), shown
            vector /= np.linalg.norm(vector)
        else:
            row = self.rows[query.item_id]
            vector, barred = self.vectors[row], [row, *shown]
        depth = max(CANDIDATES, query.k) + len(barred)
        while True:
            rows, scores, exhausted = self._search(vector, depth, query.filters)
            kept = np.flatnonzero((rows[:, None] != np.array([-1, *barred])).all(axis=1))
            for name, limit in query.max_per.items():
                kept = kept[_within_cap(self.columns[name][rows[kept]].tolist(), limit)]
            if len(kept) >= query.k or exhausted:
                break
            depth *= 4
        rows, scores = rows[kept], scores[kept]
        picks = diversify(self.vectors[rows], scores, query.k).indices
        cursor = ",".join(map(str, shown + rows[picks].tolist()))
        return {"items": self._entries(rows[picks], scores[picks]), "next_cursor": cursor}

    def nearest(self, query: Nearest) -> dict[str, Any]:
        row, effort = self.rows[query.item_id], faiss.SearchParametersHNSW(efSearch=query.ef_search)
        (scores,), (rows,) = self.index.search(self.vectors[row][None], 21, params=effort)
        kept = np.flatnonzero((rows != row) & (rows >= 0))[:20]
        return {"items": self._entries(rows[kept], scores[kept])}

    def _search(self, vector: Floats, depth: int, filters: Any) -> tuple[Rows, Floats, bool]:
        """Nearest first, padded with -1; and whether a deeper search would find no more."""
        effort = faiss.SearchParametersHNSW(efSearch=depth)
        if filters:
            passing, subset, selector = self._passing(msgspec.json.encode(filters))
            effort.sel = selector
            if subset is not None:
                (scores,), (found,) = subset.search(vector[None], min(depth, len(passing)))
                return passing[found], scores, depth >= len(passing)
        (scores,), (rows,) = self.index.search(vector[None], depth, params=effort)
        return rows, scores, depth >= len(self.ids)

    def _filter(self, filters: bytes) -> tuple[Rows, Any, Any]:
        passes = np.ones(len(self.ids), np.bool_)
        for name, rule in msgspec.json.decode(filters).items():
            if isinstance(rule, list):
                passes &= np.isin(self.columns[name], [self.brands[value] for value in rule])
            else:
                passes &= self.columns[name] >= rule["gte"]
        rows, subset = np.flatnonzero(passes), None
        if len(rows) <= EXACT_UP_TO:
            subset = faiss.IndexFlatIP(self.index.d)
            subset.add(self.vectors[rows])
        return rows, subset, faiss.IDSelectorBitmap(np.packbits(passes, bitorder="little"))

    def _entries(self, rows: Rows, scores: Floats) -> list[dict[str, Any]]:
        return [
            {"id": self.ids[row], "score": score, "skin_tone": self.tones[row]}
            for row, score in zip(rows.tolist(), scores.tolist(), strict=True)
        ]


def _within_cap(values: list[Any], limit: int) -> list[int]:
    seen, kept = Counter[Any](), []
    for at, value in enumerate(values):
        seen[value] += 1
        if seen[value] <= limit:
            kept.append(at)
    return kept


def rerank(query: Rerank) -> dict[str, Any]:
    items = query.candidates
    if items[0].embedding:
        features = np.array([item.embedding for item in items], np.float32)
    else:
        features = one_hot([item.skin_tone for item in items])
    picks = diversify(features, np.array([item.score for item in items], np.float32), query.k).indices
    chosen = (items[at] for at in picks.tolist())
    return {"items": [{"id": item.id, "score": item.score, "skin_tone": item.skin_tone} for item in chosen]}


@cli.command()
def build(catalog: Path, folder: Path) -> None:
    import polars as pl

    table = pl.read_parquet(catalog, columns=[*COLUMNS, "embedding"])
    vectors = table["embedding"].to_numpy()  # the synthetic catalog's are of unit length
    index = faiss.IndexHNSWFlat(vectors.shape[1], LINKS, faiss.METRIC_INNER_PRODUCT)
    index.add(vectors)
    folder.mkdir(exist_ok=True)
    faiss.write_index(index, str(folder / "hnsw.faiss"))
    brands = table["brand"].unique().sort()
    np.savez(
        folder / "columns.npz",
        id=table["id"].to_numpy().astype(str),
        skin_tone=table["skin_tone"].replace_strict(TONES, range(len(TONES)), default=len(TONES)).to_numpy(),
        brands=brands.to_numpy().astype(str),
        brand=brands.search_sorted(table["brand"]).to_numpy(),
        price=table["price"].to_numpy(),
    )


@cli.command()
def serve(folder: Path, port: int = 8000) -> None:
    faiss.omp_set_num_threads(1)
    peer, app = Peer(folder), FastAPI()

    def answer(content: Any) -> Response:
        return Response(msgspec.json.encode(content), media_type="application/json")

    @app.post("/related-items")
    async def related_items(query: Query) -> Response:
        return answer(peer.related(query))

    @app.post("/nearest")
    async def nearest(query: Nearest) -> Response:
        return answer(peer.nearest(query))

    @app.post("/rerank")
    async def rerank_candidates(query: Rerank) -> Response:
        return answer(rerank(query))

    @app.get("/readyz")
    async def ready() -> Response:
        return answer({})

    uvicorn.run(app, port=port, loop="uvloop", http="httptools", access_log=False, timeout_keep_alive=75)


if __name__ == "__main__":
    cli()
