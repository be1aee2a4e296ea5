"""The items that still need a tone label, and the labels that were given."""

import asyncio
import tempfile
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Query, Response
from typing_extensions import TypedDict

from retrieval.catalog import Catalog
from retrieval.changes import TONE
from retrieval.keys import Keys, Rows, keys_of
from service.dashboard.cards import Card, card_of, documents
from service.dashboard.turns import Turns, in_turns
from service.exposure import Exposure, Floats
from service.http.answers import CurrentWorker, Refusal
from service.stores import journals
from service.stores.base import Store, read_all

router = APIRouter(prefix="/catalog", tags=["Catalog"])
TYPES = {"csv": "text/csv", "jsonl": "application/x-ndjson"}
COLUMNS = ("id", "title", "skin_tone")


class Waiting(Card):
    shown: float


class Unlabelled(TypedDict):
    items: list[Waiting]
    total: int
    complete: bool


@router.get("/unlabelled")
async def unlabelled_items(
    worker: CurrentWorker,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
    offset: Annotated[int, Query(ge=0, le=10_000)] = 0,
) -> Unlabelled:
    """Items that have neither a tone nor `none`, the most shown first. `shown` is a fading count.

    If `complete` is false, counting was given up after 10 seconds and `total` is too low.
    """
    await worker.catch_up()  # another worker may have just labelled some
    exposure, wanted = worker.engine.exposure, offset + limit
    keys, counts = await asyncio.to_thread(_most_shown, exposure)

    def find(turns: Turns) -> Unlabelled:
        queue: dict[int, tuple[Catalog, int]] = {}

        def line_up(catalog: Catalog, rows: Rows) -> int:
            rows = _without_label(catalog, rows)
            for row in rows[: wanted if len(queue) < wanted else 0].tolist():
                queue.setdefault(int(catalog.index.keys.array[row]), (catalog, row))
            return len(rows)

        for part in turns.gather(keys):
            line_up(*part)
            if len(queue) >= wanted:
                break
        page = list(queue)[offset:wanted]
        shown = {key: float(counts[keys == key][0]) for key in turns.over(page)}
        total = sum(line_up(*part) for part in turns.scan())
        items = [
            Waiting(**card_of(*queue[key]), shown=shown.get(key, 0.0)) for key in list(queue)[offset:wanted]
        ]
        return Unlabelled(items=items, total=total, complete=not turns.cut_short)

    return await in_turns(worker.engine.retriever, find, seconds=10)


@router.get(
    "/labels", response_class=Response, responses={200: {"content": {kind: {} for kind in TYPES.values()}}}
)
async def export_labels(worker: CurrentWorker, format: Literal["csv", "jsonl"] = "csv") -> Response:
    """`id`, `title` and `skin_tone` of each item that was labelled through `PATCH /items`.

    In CSV, text that a spreadsheet would run gets a leading apostrophe. JSON Lines keeps it exact.
    """
    keys = await worker.access.read(_labelled_live, worker.store)
    await worker.catch_up()

    def collect(turns: Turns) -> list[tuple[str, str, str]]:
        cards = (card_of(catalog, row) for catalog, rows in turns.gather(keys) for row in turns.over(rows))
        found = [(card["id"], card["title"], label) for card in cards if (label := card["skin_tone_label"])]
        if turns.cut_short:
            raise Refusal(503, "the service is too busy to export every label; try again later")
        return found

    rows = await in_turns(worker.engine.retriever, collect, seconds=120)
    headers = {"Content-Disposition": f'attachment; filename="labels.{format}"'}
    return Response(
        await asyncio.to_thread(_written, rows, format), media_type=TYPES[format], headers=headers
    )


def _most_shown(exposure: Exposure) -> tuple[Keys, Floats]:
    keys, counts = exposure.impressions()
    order = np.argsort(-counts, kind="stable")
    return keys[order], counts[order]


def _without_label(catalog: Catalog, rows: Rows) -> Rows:
    rows = rows[catalog.groups.array[rows] == catalog.tones.unlabelled]
    waiting: Rows = rows.compress([document.startswith("[null") for document in documents(catalog, rows)])
    return waiting


def _labelled_live(store: Store) -> Keys:
    changes = journals.as_changes(read_all(store, journals.ITEMS))
    return keys_of(dict.fromkeys(change.item_id for change in changes if change.field == TONE))


def _written(rows: list[tuple[str, str, str]], extension: str) -> bytes:
    import polars as pl

    from retrieval.reading.writing import write_table

    frame = pl.DataFrame(rows, dict.fromkeys(COLUMNS, pl.String), orient="row")
    with tempfile.TemporaryDirectory() as folder:
        write_table(path := Path(folder, f"labels.{extension}"), [frame], spreadsheet_safe=True)
        return path.read_bytes()
