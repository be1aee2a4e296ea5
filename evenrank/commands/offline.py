"""`tune` and `export`."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

import evenrank
from evenrank.options import Config, Data, Exact, ListLength, Seed, TableFile
from evenrank.printing import table
lazy from evenrank.engine.load_engine import use_one_thread

app = typer.Typer()


@app.command()
def tune(
    data: Data,
    out: Annotated[Path, typer.Option(help="The TOML file to write; a plot goes beside it.", metavar="FILE")],
    keep: Annotated[float, typer.Option(min=0, max=1, help="The share of relevance to keep.")] = 0.97,
    sample: Annotated[int, typer.Option(min=10, help="How many focal items to tune on.")] = 1_500,
    seed: Seed = 0,
    config: Config = None,
) -> None:
    """Write the settings that diversify most while keeping enough relevance."""
    use_one_thread()
    tuning = evenrank.tune(data, out, keep=keep, sample=sample, seed=seed, config=config)
    trials = {
        "current": tuning["current"],
        "chosen": tuning["best"],
        "chosen, on other focal items": tuning["unseen"],
    }
    columns = {
        "floor": "floor",
        "theta": "theta",
        "diversity": "diversity",
        "div_at_first_screen": f"Div@{tuning['first_screen']} (first screen)",
        "div_at_k": "Div@k",
        "entropy": "entropy",
        "relevance_kept": "relevance kept",
    }
    rows = ([name, *(f"{trial[key]:.3g}" for key in columns)] for name, trial in trials.items())
    shares = (
        [name, *(f"{share:.1%}" for share in trial["tone_shares_by_position"].values())]
        for name, trial in trials.items()
    )
    print(table(["", *columns.values()], rows), end="\n\n")
    print(table(["tone shares, weighted by position", *tuning["best"]["tone_shares_by_position"]], shares))
    command = shlex.join(["evenrank", "serve", "--data", str(data), "--config", str(out)])
    print(f"\nWrote {out} and {out.with_suffix('.png')}. To use them: {command}")


@app.command()
def export(
    data: Data,
    out: TableFile,
    k: ListLength = None,
    policy: Literal["utility", "inclusive", "discovery"] | None = None,
    exact: Exact = False,
    config: Config = None,
) -> None:
    """Write every item's list, using all cores."""
    use_one_thread()
    cores = os.process_cpu_count() or 1
    written = evenrank.export(data, out, k=k, policy=policy, exact=exact, processes=cores, config=config)
    print(f"Wrote {written['rows']:,} rows, the lists of {written['lists']:,} items, to {out}")
