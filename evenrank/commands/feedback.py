"""`logs`, `train` and `experiment`."""

import json
from typing import Annotated, Any, Literal

import typer

import evenrank
from evenrank.options import AsJson, Config, Data, Exact, TableFile
from evenrank.printing import table
lazy from evenrank.engine.settings import load_settings
lazy from evenrank.jobs.impressions import write_log
lazy from evenrank.storage.journals import set_stopped
lazy from evenrank.storage.open_store import store_of

app = typer.Typer()


@app.command()
def logs(
    data: Data,
    out: TableFile,
    experiment: Annotated[
        str | None, typer.Option(help="Fill in each row's period and arm for this one.")
    ] = None,
    exact: Exact = False,
    config: Config = None,
) -> None:
    """Write the impression log: one row for each item shown."""
    with store_of(data, load_settings(config)) as store:
        written = write_log(store, out, experiment, spreadsheet_safe=not exact)
    print(f"Wrote {written.rows:,} rows to {out}")
    if written.unmatched:
        print(f"Events whose list is unknown, written to {written.unmatched_file}: {written.unmatched:,}")


@app.command()
def train(data: Data, as_json: AsJson = False, config: Config = None) -> None:
    """Fit the engagement models on the logged feedback, and publish them if they do better."""
    result = evenrank.train(data, config=config)
    print(json.dumps(result, indent=2) if as_json else _as_text(result))


def _as_text(result: dict[str, Any]) -> str:
    held_out = (
        f", of which the latest {result['held_out_lists']:,} were held out" if result["actions"] else ""
    )
    parts = [f"{result['lists']:,} lists{held_out}"]
    for action, found in result["actions"].items():
        effects = ", ".join(f"{name} {value:+.2f}" for name, value in found["coefficients"].items())
        odds = ", ".join(
            f"{found['position_odds'][str(position)]:.2f} at {position}" for position in (2, 5, 10, 20)
        )
        rows = (
            [tone, f"{part['rows']:,}", f"{part['predicted']:.3%}", f"{part['observed']:.3%}"]
            for tone, part in found["calibration"].items()
        )
        parts.append(
            f"{action}: log loss {found['log_loss']:.5f}, against {found['rival_log_loss']:.5f} for {result['rival']}\n"
            f"log odds: {effects}\nodds against position 1: {odds}\n"
            + table(["calibration", "rows", "predicted", "observed"], rows)
        )
    return "\n\n".join([*parts, result["verdict"]])


@app.command()
def experiment(
    action: Annotated[Literal["stop", "resume"], typer.Argument()],
    name: str,
    data: Data,
    config: Config = None,
) -> None:
    """Stop or resume an experiment on every replica, with no restart."""
    settings = load_settings(config)
    settings.require_experiment(name)
    with store_of(data, settings) as store:
        set_stopped(store, name, action == "stop")
    print(f"{name} is {'stopped' if action == 'stop' else 'running'}")
