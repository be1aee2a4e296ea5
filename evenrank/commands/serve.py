"""`serve` and `demo`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from evenrank.options import Config, Data

app = typer.Typer()
Port = Annotated[int | None, typer.Option(help="8000 by default.")]
DEMO_ITEMS = 5_000


@app.command()
def serve(
    data: Data,
    host: Annotated[
        str | None, typer.Option(help="127.0.0.1 by default; any other address needs the keys.")
    ] = None,
    port: Port = None,
    workers: Annotated[
        int | None, typer.Option(help="Processes; one for each core is the most that helps.")
    ] = None,
    simulation: Annotated[
        bool, typer.Option("--simulation", help="Take simulated traffic, on a private copy that is not kept.")
    ] = False,
    config: Config = None,
) -> None:
    """Serve a data folder over HTTP."""
    from evenrank.engine.settings import load_settings
    from evenrank.jobs.private_copy import private_copy
    from evenrank.service import server

    settings = load_settings(config, host=host, port=port, workers=workers)
    with private_copy(data, settings) if simulation else nullcontext((data, settings)) as (folder, in_force):
        server.serve(folder, in_force, lambda url: print(f"Serving on {url}", flush=True), simulation)


@app.command()
def demo(port: Port = None) -> None:
    """Generate a small synthetic catalog, build it and serve it. Nothing is kept."""
    import tempfile

    from evenrank.catalog.reading import CatalogFile, ReadOptions
    from evenrank.commands.build import summary
    from evenrank.engine.settings import load_settings
    from evenrank.jobs.build import build
    from evenrank.loadtest.catalog import write_catalog
    from evenrank.service import server

    # The demo never touches a real store.
    settings = load_settings(port=port, redis_url="", retrieval="faiss")
    key = ' -H "Authorization: Bearer $EVENRANK_READ_KEY"' if settings.read_key else ""

    def announce(url: str) -> None:
        request = f"""curl {url}/related-items -H 'Content-Type: application/json'{key} -d '{{"item_id": "00042"}}'"""
        print(f"Serving on {url}\n\nOpen that address in a browser, or paste:\n\n  {request}\n", flush=True)

    print(
        "Building a synthetic catalog. The first run also compiles the ranking code, for up to a minute.",
        file=sys.stderr,
    )
    with tempfile.TemporaryDirectory(prefix="evenrank-demo-") as folder:
        file, data = Path(folder, "catalog.parquet"), Path(folder, "data")
        write_catalog(file, DEMO_ITEMS)
        source = CatalogFile(file, ReadOptions())
        print(summary(source, build(source, data, settings)), file=sys.stderr)
        server.serve(data, settings, announce)
