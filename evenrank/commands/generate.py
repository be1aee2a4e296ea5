"""`evenrank generate`."""

from pathlib import Path
from typing import Annotated

import typer

lazy from evenrank.loadtest.catalog import write_catalog

app = typer.Typer()


@app.command()
def generate(
    items: Annotated[int, typer.Option(help="How many items.")],
    out: Annotated[Path, typer.Option(help="The file to write: .parquet, .csv, .tsv or .jsonl.")],
    dim: Annotated[int, typer.Option(help="The vectors' dimensions.")] = 128,
    seed: Annotated[int, typer.Option(help="The same seed gives the same catalog.")] = 0,
) -> None:
    """Write a synthetic fashion catalog."""
    write_catalog(out, items, dim, seed)
    print(f"Wrote {items:,} synthetic items with {dim} dimensions to {out}")
