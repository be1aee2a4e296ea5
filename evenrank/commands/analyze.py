"""`evenrank analyze`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import evenrank
from evenrank.options import AsJson

app = typer.Typer()


@app.command()
def analyze(
    log: Annotated[Path, typer.Argument(help="An impression log, as Parquet or CSV.")],
    out: Annotated[Path, typer.Option(help="The folder for report.html and report.json.")],
    users: Annotated[Path | None, typer.Option(help="A file with user_id and any traits.")] = None,
    control: Annotated[str, typer.Option(help="The control arm.")] = "control",
    weights: Annotated[
        str | None, typer.Option(help="The arms' intended sizes, if unequal: control=9,b=1.")
    ] = None,
    tones: Annotated[
        str | None, typer.Option(help="The log's tone groups, light to dark, if not the usual four: a,b,c.")
    ] = None,
    margin: Annotated[
        float, typer.Option(help="The fall in saves, purchases or revenue that you would accept: 0.01 is 1%.")
    ] = 0.01,
    first_screen: Annotated[
        int | None,
        typer.Option(help="The places seen without scrolling, if not 8; see ranking.first_screen."),
    ] = None,
    simulated: Annotated[
        bool,
        typer.Option("--simulated", help="Mark the report as simulated, though the log has no such mark."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Analyse an experiment from its impression log, and write a report."""
    report = evenrank.analyze(
        log,
        out,
        users=users,
        control=control,
        weights=weights,
        simulated=simulated,
        tones=tones,
        margin=margin,
        first_screen=first_screen,
    )
    typer.echo(json.dumps(report, indent=2) if as_json else "\n".join(report["verdict"]))
    typer.echo(f"Wrote {out / 'report.html'} and {out / 'report.json'}", err=True)
