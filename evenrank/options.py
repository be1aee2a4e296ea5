"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[Path, typer.Option(help="The data folder.", metavar="DIR")]
Config = Annotated[
    Path | None, typer.Option(help="A TOML file of settings.", envvar="EVENRANK_CONFIG", metavar="FILE")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Exact = Annotated[
    bool,
    typer.Option(
        "--exact", help="In CSV, leave text such as =1+1 as it is, though a spreadsheet would run it."
    ),
]
TableFile = Annotated[Path, typer.Option(help="A .parquet, .csv, .tsv or .jsonl file.", metavar="FILE")]
ListLength = Annotated[int | None, typer.Option(min=1, max=500, help="The length of a list; 20 by default.")]
Seed = Annotated[int, typer.Option(min=0)]
