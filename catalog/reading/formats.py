"""What every table format shares."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from evenrank.catalog.tones import plain_name
from evenrank.errors import InputError

Format = Literal["parquet", "csv", "tsv", "jsonl"]
BadRowHandler = Callable[[int, str], None]  # given the row's number and what is wrong with it

BATCH_ROWS = 20_000
BATCH_BYTES = 32 << 20  # long vectors make for shorter batches
ROW = "\0row"  # the column of row numbers, under a name that no header has

EXTENSIONS: dict[str, Format] = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}


def format_of(path: Path) -> Format:
    if path.suffix.lower() not in EXTENSIONS:
        raise InputError(
            f"cannot tell the format of {path} from its name; use a .parquet, .csv, .tsv or .jsonl file"
        )
    return EXTENSIONS[path.suffix.lower()]


def header_key(header: str) -> str:
    """One spelling for `Skin Tone`, `skin-tone` and `skinTone`."""
    return plain_name(header).replace("_", "")
