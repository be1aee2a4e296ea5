"""The items that still need a tone label, and the labels that were given."""

import asyncio
import tempfile
from pathlib import Path
from typing import Annotated, Literal, TypedDict

import numpy as np
from fastapi import APIRouter, Query, Response
lazy import polars as pl  # large, and a worker needs it only to export labels

from evenrank.catalog.changes import TONE
from evenrank.catalog.keys import Keys, Rows, key_of, keys_of
from evenrank.catalog.table import ItemTable
from evenrank.engine.exposure import Exposure
from evenrank.ranking.arrays import Floats
from evenrank.service.dashboard.cards import Card, card_of, cards_of, documents
from evenrank.service.dashboard.cooperative_scan import scanning
from evenrank.service.http.errors import Refusal
from evenrank.service.http.routing import CurrentWorker
from evenrank.storage import journals
from evenrank.storage.contract import ITEMS, Store, read_all
lazy from evenrank.catalog.writing import write_table

router = APIRouter(prefix="/catalog", tags=["Catalog"])
TYPES = {"csv": "text/csv", "jsonl": "application/x-ndjson"}
COLUMNS = ("id", "title", "skin_tone")


class Waiting(Card):
    shown: float


class Unlabelled(TypedDict):
    items: list[Waiting]
    total: int
    complete: bool


class _Queue:
    """Keeps the first `length` distinct items that it is given."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._places: dict[int, tuple[ItemTable, int]] = {}  # by key

    @property
    def is_full(self) -> bool:
        return len(self._places) >= self._length

    def extend(self, table: ItemTable, rows: Rows) -> None:
        for row in [] if self.is_full else rows[: self._length].tolist():
            self._places.setdefault(int(table.index.keys.array[row]), (table, row))

    def cards(self, start: int) -> list[Card]:
        return [card_of(*place) for place in list(self._places.values())[start : self._length]]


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
    keys, counts = await asyncio.to_thread(_most_shown, worker.engine.exposure)
    queue, total = _Queue(offset + limit), 0
    with scanning(worker.engine.catalog, seconds=10) as scan:
        async for table, rows in scan.items(keys):
            queue.extend(table, _without_label(table, rows))
            if queue.is_full:
                break
        async for table, rows in scan.all_items():  # those never shown come last
            queue.extend(table, waiting := _without_label(table, rows))
            total += len(waiting)
    items = await asyncio.to_thread(_with_counts, queue.cards(offset), keys, counts)
    return Unlabelled(items=items, total=total, complete=not scan.timed_out)


@router.get(
    "/labels", response_class=Response, responses={200: {"content": {kind: {} for kind in TYPES.values()}}}
)
async def export_labels(worker: CurrentWorker, format: Literal["csv", "jsonl"] = "csv") -> Response:
    """`id`, `title` and `skin_tone` of each item that was labelled through `PATCH /items`.

    In CSV, text that a spreadsheet would run gets a leading apostrophe. JSON Lines keeps it exact.
    """
    keys = await worker.access.read(_labelled_live, worker.store)
    await worker.catch_up()
    with scanning(worker.engine.catalog, seconds=120) as scan:
        rows = [
            (card["id"], card["title"], card["skin_tone_label"])
            async for card in cards_of(scan, keys)
            if card["skin_tone_label"]
        ]
    if scan.timed_out:
        raise Refusal(503, "the service is too busy to export every label; try again later")
    content = await asyncio.to_thread(_as_file, rows, format)
    headers = {"Content-Disposition": f'attachment; filename="labels.{format}"'}
    return Response(content, media_type=TYPES[format], headers=headers)


def _most_shown(exposure: Exposure) -> tuple[Keys, Floats]:
    keys, counts = exposure.impressions()
    order = np.argsort(-counts, kind="stable")
    return keys[order], counts[order]


def _with_counts(cards: list[Card], keys: Keys, counts: Floats) -> list[Waiting]:
    wanted = np.isin(keys, keys_of(card["id"] for card in cards))
    shown = dict(zip(keys[wanted].tolist(), counts[wanted].tolist(), strict=True))
    return [Waiting(**card, shown=shown.get(key_of(card["id"]), 0.0)) for card in cards]


def _without_label(table: ItemTable, rows: Rows) -> Rows:
    rows = rows[table.groups.array[rows] == table.tones.unlabelled]
    waiting: Rows = rows.compress([document.startswith("[null") for document in documents(table, rows)])
    return waiting


def _labelled_live(store: Store) -> Keys:
    changes = journals.as_changes(read_all(store, ITEMS))
    return keys_of(
        dict.fromkeys(change.item_id for change in changes if change.field == TONE and change.value)
    )


def _as_file(rows: list[tuple[str, str, str]], extension: str) -> bytes:
    frame = pl.DataFrame(rows, dict.fromkeys(COLUMNS, pl.String), orient="row")
    with tempfile.TemporaryDirectory() as folder:
        write_table(path := Path(folder, f"labels.{extension}"), [frame], spreadsheet_safe=True)
        return path.read_bytes()
