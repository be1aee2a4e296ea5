"""`evenrank generate`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def generate(
    items: Annotated[int, typer.Option(help="How many items.")],
    out: Annotated[Path, typer.Option(help="The file to write: .parquet, .csv, .tsv or .jsonl.")],
    dim: Annotated[int, typer.Option(help="The vectors' dimensions.")] = 128,
    seed: Annotated[int, typer.Option(help="The same seed gives the same catalog.")] = 0,
) -> None:
    """Write a synthetic fashion catalog."""
    from loadtest.catalog import synthetic_batches
    from retrieval.reading.writing import with_progress, write_table

    written = write_table(out, with_progress(synthetic_batches(items, dim, seed), "Generating", items))
    print(f"Wrote {written:,} synthetic items with {dim} dimensions to {out}")
