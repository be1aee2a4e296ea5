"""JSON Lines files. A first pass finds every key and its type, since any line may bring a new one."""

import codecs
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from pydantic_core import from_json

from evenrank.catalog.reading.formats import BATCH_BYTES, ROW, BadRowHandler
from evenrank.errors import InputError

MAX_KEYS = 10_000
Record = dict[str, Any]


class JsonLinesFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._kinds: dict[str, set[type]] = defaultdict(set)  # of each key's values
        self._element_kinds: dict[str, set[type]] = defaultdict(set)  # and of what its lists hold
        rows = 0
        first_problem: list[str] = []

        def keep_first(row: int, problem: str) -> None:  # `frames` reports them all
            if not first_problem:
                first_problem.append(f"{path}, row {row}: {problem}")

        for records in self._records(keep_first):
            rows += len(records)
            self._note_kinds(records.values())
        if first_problem and not rows:
            raise InputError(first_problem[0])
        self.rows: int | None = rows
        self.headers = list(self._kinds)

    def frames(self, on_bad_row: BadRowHandler) -> Iterator[pl.DataFrame]:
        for records in self._records(on_bad_row):
            columns = [self._column(key, [row.get(key) for row in records.values()]) for key in self.headers]
            yield pl.DataFrame([pl.Series(ROW, list(records), pl.UInt32), *columns])

    def _records(self, on_bad_row: BadRowHandler) -> Iterator[dict[int, Record]]:
        row = 0
        with self._path.open("rb") as file:
            while lines := file.readlines(BATCH_BYTES // 4):
                records = {}
                for line in lines:
                    row += 1
                    try:
                        if record := _parse(line):
                            records[row] = record
                    except ValueError as error:
                        reason = str(error).replace("line 1 ", "")
                        on_bad_row(row, f"not valid JSON ({reason}); write one object on each line, in UTF-8")
                yield records

    def _note_kinds(self, records: Collection[Record]) -> None:
        keys = dict.fromkeys(chain(self._kinds, *records))
        if len(keys) > MAX_KEYS:
            raise InputError(f"{self._path} has over {MAX_KEYS:,} keys; write one object for each row")
        for key in keys:
            values = [record.get(key) for record in records]
            self._kinds[key] |= _kinds_of(values)
            lists = [value for value in values if isinstance(value, list)]
            elements = set(map(type, chain.from_iterable(lists)))
            # Vectors are most of a file, and need no closer look.
            self._element_kinds[key] |= _kinds_of(chain.from_iterable(lists)) if int in elements else elements

    def _column(self, key: str, values: list[Any]) -> pl.Series:
        kinds = self._kinds[key] - {type(None)}
        elements = self._element_kinds[key] - {type(None)}
        if kinds == {list} and (element := _arrow_type(elements)):
            return pl.Series(key, pa.array(values, pa.large_list(element)))
        if scalar := _arrow_type(kinds):
            return pl.Series(key, pa.array(values, scalar, from_pandas=True))
        if list in kinds and str in elements and not elements & {list, dict}:  # tags: "a" beside ["a", 2]
            lists = [value if isinstance(value, list | None) else [value] for value in values]
            texts = [None if tags is None else [_text(tag) for tag in tags] for tags in lists]
            return pl.Series(key, pa.array(texts, pa.large_list(pa.large_string())))
        return pl.Series(key, [_text(value) for value in values], pl.String)


def _parse(line: bytes) -> Record:
    line = line.removeprefix(codecs.BOM_UTF8).strip()
    record = from_json(line or b"{}", allow_inf_nan=True)  # Python's own json module writes NaN
    if not isinstance(record, dict):
        raise ValueError("not an object")
    return dict(_flattened(record)) if dict in map(type, record.values()) else record


def _flattened(record: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _kinds_of(values: Iterable[Any]) -> set[type]:
    return set(map(_kind, values))


def _kind(value: Any) -> type:
    if type(value) is int and abs(value) > 2**53:
        return object  # a float would round it, so it is read as its digits
    return type(None) if value != value else type(value)


def _arrow_type(kinds: set[type]) -> pa.DataType | None:
    """The type that holds all of these kinds unchanged, if one does."""
    options: list[tuple[set[type], pa.DataType]] = [
        ({str}, pa.large_string()),
        ({bool}, pa.bool_()),
        ({int}, pa.int64()),
        ({int, float}, pa.float64()),
    ]
    return next((arrow for held, arrow in options if kinds <= held), None)


def _text(value: Any) -> str | None:
    if value is None or value != value:
        return None
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
