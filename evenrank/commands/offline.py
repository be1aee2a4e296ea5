"""`tune` and `export`."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from evenrank.errors import InputError
from evenrank.options import Config, Data, Exact, ListLength, Seed, TableFile
from evenrank.printing import table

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
    from evenrank.engine.load_engine import opened, use_one_thread
    from evenrank.engine.settings import load_settings
    from evenrank.jobs import tune as job
    from evenrank.jobs.tune_plot import plot

    if out.suffix.lower() == ".png":
        raise InputError("--out is the settings file; give it a name such as tuned.toml")
    use_one_thread()
    with opened(data, load_settings(config)) as (engine, _):
        tuning = job.tune(engine, keep, sample, seed)
    job.write_settings(tuning.best, out, config)
    plot(tuning, keep, picture := out.with_suffix(".png"))
    trials = {"current": tuning.current, "chosen": tuning.best, "chosen, on other focal items": tuning.unseen}
    columns = {
        "floor": "floor",
        "theta": "theta",
        "diversity": "diversity",
        "div_at_first_screen": f"Div@{engine.arms.standard.first_screen} (first screen)",
        "div_at_k": "Div@k",
        "entropy": "entropy",
        "relevance_kept": "relevance kept",
    }
    rows = ([name, *(f"{getattr(trial, key):.3g}" for key in columns)] for name, trial in trials.items())
    shares = (
        [name, *(f"{share:.1%}" for share in trial.tone_shares_by_position.values())]
        for name, trial in trials.items()
    )
    print(table(["", *columns.values()], rows), end="\n\n")
    print(table(["tone shares, weighted by position", *engine.catalog.tones.names], shares))
    command = shlex.join(["evenrank", "serve", "--data", str(data), "--config", str(out)])
    print(f"\nWrote {out} and {picture}. To use them: {command}")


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
    from evenrank.engine.load_engine import use_one_thread
    from evenrank.engine.queries import Options
    from evenrank.engine.settings import load_settings
    from evenrank.jobs import export as job

    use_one_thread()
    written = job.export(data, load_settings(config), out, Options(k=k, policy=policy), not exact)
    print(f"Wrote {written.rows:,} rows, the lists of {written.lists:,} items, to {out}")
