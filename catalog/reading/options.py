"""What a user can say about a catalog file. Each field is a flag of `evenrank build`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ReadOptions:
    id_column: str | None = None
    embedding_column: str | None = None  # one column, or the stem of numbered ones, such as "emb"
    tone_column: str | None = None  # "none" reads the file without tones
    vectors: Path | None = None  # a .npy file with one row for each row of the table
    tone_scale: str | None = None  # buckets, monk or fitzpatrick
    tone_groups: str | None = None  # "light,medium,deep" or "light=1-3,medium=4-6,deep=7-10"
    skip_bad_rows: bool = False
