"""`serve` and `demo`."""

import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from evenrank.errors import InputError
from evenrank.options import Config
lazy from evenrank.api.building import BuildResult
lazy from evenrank.catalog.reading import CatalogFile, ReadOptions
lazy from evenrank.catalog.reading.scales import tones_for
lazy from evenrank.commands.build import summary
lazy from evenrank.engine.rerank import Reranker
lazy from evenrank.engine.settings import load_settings
lazy from evenrank.jobs.build import build
lazy from evenrank.jobs.private_copy import private_copy
lazy from evenrank.loadtest.catalog import write_catalog
lazy from evenrank.service import server

app = typer.Typer()
Port = Annotated[int | None, typer.Option(help="8000 by default.")]
DEMO_ITEMS = 5_000


@app.command()
def serve(
    data: Annotated[
        Path | None,
        typer.Option(help="The data folder. Without one, only POST /rerank is served.", metavar="DIR"),
    ] = None,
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
    tone_scale: Annotated[
        str | None, typer.Option(help="Without --data, for numbered tones: buckets, monk or fitzpatrick.")
    ] = None,
    tone_groups: Annotated[
        str | None, typer.Option(help="Without --data, your own ranges: light=1-3,medium=4-6,deep=7-10.")
    ] = None,
    config: Config = None,
) -> None:
    """Serve a data folder over HTTP, or with no folder only rerank."""
    settings = load_settings(config, host=host, port=port, workers=workers)
    if data is None:
        if simulation:
            raise InputError("--simulation needs a catalog; add --data DIR")
        if settings.retrieval == "redis":
            raise InputError(
                "the settings name a catalog in Redis; add --data DIR, or unset `retrieval` to only rerank"
            )
        reranker = Reranker.without_catalog(settings, tones_for(tone_scale, tone_groups))
        print("No --data was given, so only POST /rerank is served", file=sys.stderr)
        server.serve(reranker, settings, _announce)
        return
    if tone_scale or tone_groups:
        raise InputError(
            "a catalog has its own tones; give --tone-scale and --tone-groups to `evenrank build`"
        )
    with private_copy(data, settings) if simulation else nullcontext((data, settings)) as (folder, in_force):
        server.serve(folder, in_force, _announce, simulation)


def _announce(url: str) -> None:
    print(f"Serving on {url}", flush=True)


@app.command()
def demo(port: Port = None) -> None:
    """Generate a small synthetic catalog, build it and serve it. Nothing is kept."""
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
        print(summary(BuildResult.of(source, build(source, data, settings))), file=sys.stderr)
        server.serve(data, settings, announce)
