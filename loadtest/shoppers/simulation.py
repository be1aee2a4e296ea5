"""`evenrank simulate`: from a data folder to a log, a users file and a report."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from evenrank.catalog.writing import write_table
from evenrank.engine.load_engine import opened, use_one_thread
from evenrank.engine.settings import Settings
from evenrank.errors import InputError
from evenrank.experiments.analysis import analyze
from evenrank.experiments.output import check_folder
from evenrank.experiments.reading.summary import TOP
from evenrank.jobs.private_copy import private_copy
from evenrank.loadtest.shoppers.local import LocalShop
from evenrank.loadtest.shoppers.remote import RemoteShop
from evenrank.loadtest.shoppers.results import log_frames, matched_saves, users_table
from evenrank.loadtest.shoppers.trial import Plan, Trial, run_trial


def run_simulation(data: Path, settings: Settings, plan: Plan, url: str | None = None) -> Trial:
    use_one_thread()  # as in a worker; sums then also come out the same in every run
    if url is not None:
        with closing(RemoteShop(url, settings)) as shop:
            shop.require_unused(plan.dawn)
            return run_trial(plan, shop)
    with private_copy(data, settings) as (folder, private), opened(folder, private) as (engine, _):
        return run_trial(plan, LocalShop(engine))


def simulate(data: Path, out: Path, settings: Settings, plan: Plan, url: str | None = None) -> list[str]:
    """Returns what it found, in words. `out` gets its four files only once all are made."""
    check_folder(out)
    if out.resolve().is_relative_to(data.resolve()):
        raise InputError(f"{out} is inside the data folder, which is left untouched; give another --out")
    weights = {variant.name: variant.weight for variant in plan.experiment.variants}
    control = "control" if "control" in weights else next(iter(weights))
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".simulating-", dir=out) as name:
        trial, draft = run_simulation(data, settings, plan, url), Path(name)
        if not any(any(list_batch.variants) for list_batch in trial.list_batches["during"]):
            raise InputError(
                "no shopper entered the experiment; raise --users or --days, or widen its trigger"
            )
        log, users = draft / "log.parquet", draft / "users.parquet"
        write_table(log, log_frames(trial))
        write_table(users, [users_table(trial)])
        tones, first_screen = trial.sessions.item_traits.catalog.tones.names, min(trial.first_screen, TOP)
        report = analyze(
            log, draft, users, control=control, weights=weights, tones=tones, first_screen=first_screen
        )
        for file in draft.iterdir():
            file.replace(out / file.name)
    matched = [
        f"Between matched shoppers, saves in {variant} changed by {change:+.1%} "
        f"(95% interval {low:+.1%} to {high:+.1%})."
        for variant, change, low, high in (matched_saves(trial, control) if plan.matched else [])
    ]
    done = (
        f"Simulated {trial.requests:,} requests from {plan.users:,} shoppers in {trial.seconds:.0f} s; "
        f"{trial.models} of {trial.trainings} trainings published a model."
    )
    return [done, *report["verdict"], *matched]
