"""`evenrank embed`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

lazy from evenrank.catalog.embedding import EmbedOptions, embed_catalog

app = typer.Typer()


@app.command()
def embed(
    source: Annotated[
        Path, typer.Argument(help="A folder of pictures, or a table with picture paths or text.")
    ],
    out: Annotated[Path, typer.Option(help="The catalog to write: .parquet, .csv, .tsv or .jsonl.")],
    image_column: Annotated[str | None, typer.Option(help="The column of picture paths.")] = None,
    text_column: Annotated[list[str] | None, typer.Option(help="A column of text; repeat for more.")] = None,
    id_column: Annotated[str | None, typer.Option(help="The column of ids, if its name is unusual.")] = None,
    model: Annotated[
        str | None,
        typer.Option(help="A Hugging Face name or a folder. By default DINOv2-small or all-MiniLM-L6-v2."),
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Inputs given to the model at once.")] = 32,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or mps. By default a GPU, if any.")] = None,
) -> None:
    """Make a catalog from pictures or text. Run it again to resume after an interruption."""
    options = EmbedOptions(image_column, tuple(text_column or ()), id_column, model, batch_size, device)
    report = embed_catalog(source, out, options)
    print(f"Wrote {report.items:,} items with {report.dimensions} dimensions to {out}")
    if report.skipped:
        print(f"Skipped {report.skipped:,} that could not be read; standard error names each")
    flags = ["--id-column", id_column] if id_column else []
    print("Next:", shlex.join(["evenrank", "build", str(out), "--data", "data", *flags]))
