"""`evenrank simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from evenrank.loadtest.shoppers import DEFAULT_DAYS, DEFAULT_USERS, TONE_MATTERS_HELP, parse_tone_matters
from evenrank.options import Config, Data
lazy from evenrank.engine.settings import load_settings
lazy from evenrank.loadtest.shoppers import simulation
lazy from evenrank.loadtest.shoppers.trial import THREE_ARMS, Plan

app = typer.Typer()


@app.command()
def simulate(
    data: Data,
    out: Annotated[Path, typer.Option(help="The folder for the log, the users file and the report.")],
    users: Annotated[int, typer.Option(help="Shoppers, over all arms.")] = DEFAULT_USERS,
    days: Annotated[
        int,
        typer.Option(help="The experiment's length; half as many days come before it, and a quarter after."),
    ] = DEFAULT_DAYS,
    seed: Annotated[int, typer.Option(help="The same seed gives the same log.")] = 0,
    tone_matters: Annotated[str, typer.Option(help=TONE_MATTERS_HELP)] = "fashion",
    url: Annotated[
        str | None, typer.Option(help="Shop at this `evenrank serve --simulation`, not in process.")
    ] = None,
    experiment: Annotated[
        str | None, typer.Option(help="Run this experiment from the settings, not the three usual arms.")
    ] = None,
    independent: Annotated[
        bool, typer.Option("--independent", help="Give each arm other people, as in a real experiment.")
    ] = False,
    config: Config = None,
) -> None:
    """Run simulated shoppers through an experiment, on a private copy, and analyse it."""
    settings = load_settings(config)
    if experiment is not None:
        settings.require_experiment(experiment)
    chosen = next((one for one in settings.experiments if one.name == experiment), THREE_ARMS)
    plan = Plan(users, days, seed, chosen, not independent, parse_tone_matters(tone_matters))
    typer.echo("\n".join(simulation.simulate(data, out, settings, plan, url)))
    typer.echo(f"Wrote report.html, report.json, log.parquet and users.parquet in {out}", err=True)
