"""`python -m evenrank.loadtest.shoppers.sweep`: the simulation over several seeds, as the tables of the manual."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal

import typer

from evenrank.catalog.reading.formats import ROW
from evenrank.engine.settings import Experiment, Ranking, Settings, Variant
from evenrank.errors import InputError
from evenrank.experiments.preparation import prepare
from evenrank.experiments.reading.log import reduce_log
from evenrank.experiments.sections import effects, exposure, timeline
from evenrank.experiments.study import Result
from evenrank.experiments.verdict import SIMULATED, percent
from evenrank.loadtest.shoppers import DEFAULT_DAYS, TONE_MATTERS_HELP, parse_tone_matters
from evenrank.loadtest.shoppers.results import log_frames, matched_saves
from evenrank.loadtest.shoppers.simulation import run_simulation
from evenrank.loadtest.shoppers.trial import THREE_ARMS, Plan

FIRST_SCREENS, THETAS = (4, 8, 12, 20), (Ranking().theta, 40.0)
SCREEN_ARMS = Experiment(
    name=THREE_ARMS.name,
    variants=[
        Variant(name="control", policy="utility"),
        *(
            Variant(
                name=f"theta {theta:g} within {screen}",
                policy="inclusive",
                ranking=Ranking(theta=theta, first_screen=screen),
            )
            for theta in THETAS
            for screen in FIRST_SCREENS
        ),
    ],
)
# The same shoppers in the same arms, but no arm is treated: what control would get with no experiment.
UNTREATED = Experiment(
    name=THREE_ARMS.name,
    variants=[Variant(name=variant.name, policy="utility") for variant in THREE_ARMS.variants],
)

type Run = dict[str, Result]  # each arm's figures


def measure(data: Path, plan: Plan) -> Run:
    """The report's figures for each arm, with the change in saves taken between matched shoppers."""
    trial = run_simulation(data, Settings(), plan)
    log = reduce_log(frame.with_row_index(ROW, 1) for frame in log_frames(trial))
    study = prepare(log, tones=trial.sessions.item_traits.catalog.tones.names)
    arms = exposure.arms(study)
    for row in effects.table_1(study):
        arms[row["variant"]][f"change in {row['outcome']}"] = row["change"]
    for matched in matched_saves(trial, study.control):
        arms[matched.variant]["change in saves"] = matched.change
    for name, arm in arms.items():
        arm["deeper_share"] = sum(arm["weighted_tone_shares"][tone] for tone in study.deeper)
        arm["tones_listed"] = study.during.filter(variant=name)["tones_listed"].mean()
    arms[study.control]["warned"] = not timeline.spillover(study)["ok"]
    return arms


def arms_table(runs: Sequence[Run]) -> str:
    """Means over the seeds; a change also has its lowest and highest."""
    changes = {"Saves": "saves", "Deeper-tone saves": "deeper_saves", "Tone entropy of saves": "entropy"}
    depths = (4, 8, 12, 20)
    rows = []
    for name in runs[0]:
        seeds = [run[name] for run in runs]
        rows.append(
            [
                name,
                *(_spread([seed.get(f"change in {key}") for seed in seeds]) for key in changes.values()),
                *(f"{fmean(seed['div_at_each_k'][k - 1] for seed in seeds):.3f}" for k in depths),
                f"{fmean(seed['deeper_share'] for seed in seeds):.1%}",
                *(f"{fmean(seed[key] for seed in seeds):.3f}" for key in ("gini", "gini_saves")),
            ]
        )
    divs = (f"Div@{k}" for k in depths)
    return _markdown(["Arm", *changes, *divs, "Deeper-tone share", "Gini", "Gini of saves"], rows)


def spillover_table(treated: Sequence[Run], untreated: Sequence[Run]) -> str:
    """The control arm beside its variants and beside copies of itself. A difference can only be a leak."""
    rows = []
    for seed, pair in enumerate(zip(treated, untreated, strict=True)):
        beside, alone = (run["control"] for run in pair)
        rows.append(
            [
                str(seed),
                f"{beside['tones_listed']:.2f} / {alone['tones_listed']:.2f}",
                f"{beside['deeper_share']:.1%} / {alone['deeper_share']:.1%}",
                percent(beside["saves"] / alone["saves"] - 1),
                "yes" if beside["warned"] else "no",
            ]
        )
    return _markdown(["Seed", "Tones in a list", "Deeper-tone share", "Saves", "Warned of"], rows)


def _spread(changes: Sequence[float | None]) -> str:
    if not (known := [change for change in changes if change is not None]):
        return ""
    return f"{percent(fmean(known))} ({percent(min(known))} to {percent(max(known))})"


def _markdown(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(headers) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headers, rule, *rows)) + "\n"


def main(
    table: Annotated[
        Literal["policies", "spillover", "first-screens"],
        typer.Argument(help="`spillover` prints the table of `policies` too, as it needs the same runs."),
    ],
    data: Annotated[Path, typer.Option(help="A built catalog with up to four tones.")],
    tone_matters: Annotated[str, typer.Option(help=TONE_MATTERS_HELP)] = "fashion",
    users: Annotated[int, typer.Option(help="Shoppers in each run, over all arms.")] = 6_000,
    days: Annotated[int, typer.Option(help="The experiment's length.")] = DEFAULT_DAYS,
    seeds: Annotated[int, typer.Option(min=1, help="How many runs, with seeds from 0.")] = 5,
) -> None:
    """Simulate with the default settings, once for each seed, and print the results as Markdown."""

    def runs_of(experiment: Experiment) -> list[Run]:
        plan = Plan(users, days, experiment=experiment, tone_matters=parse_tone_matters(tone_matters))
        return [measure(data, replace(plan, seed=seed)) for seed in range(seeds)]

    try:
        runs = runs_of(SCREEN_ARMS if table == "first-screens" else THREE_ARMS)
        typer.echo(f"{SIMULATED}\n\n{arms_table(runs)}")
        if table == "spillover":
            typer.echo(spillover_table(runs, runs_of(UNTREATED)))
    except InputError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    typer.run(main)
