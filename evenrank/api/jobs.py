"""The offline jobs. Each takes its command's options as keywords, and returns plain data, as `--json` prints it."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from evenrank.api.arguments import FilePath, checked, config_file, settings_from
from evenrank.api.threads import BLAS_LIMIT_LOCK, one_faiss_thread
from evenrank.engine.queries import ListLength, Options, PolicyName, Share
from evenrank.errors import InputError
lazy import evenrank.experiments.analysis as analysis
lazy import evenrank.jobs.evaluate as evaluate_job
lazy import evenrank.jobs.export as export_job
lazy import evenrank.jobs.train as train_job
lazy import evenrank.jobs.tune as tune_job
lazy from evenrank.engine.load_engine import opened
lazy from evenrank.jobs.tune_plot import plot

type Result = dict[str, Any]


@checked
def evaluate(
    data: FilePath,
    *,
    k: ListLength | None = None,
    sample: PositiveInt = 10_000,
    seed: NonNegativeInt = 0,
    group_by: str | None = None,
    config: FilePath | None = None,
) -> Result:
    """Measure diversity, relevance and concentration for each policy, on a sample of focal items."""
    with one_faiss_thread(), opened(Path(data), settings_from(config)) as (engine, _):
        return _as_json(evaluate_job.evaluate(engine, k, sample, seed, group_by))


@checked
def train(data: FilePath, *, config: FilePath | None = None) -> Result:
    """Fit the engagement models on the logged feedback, and publish them if they do better."""
    with opened(Path(data), settings_from(config)) as (engine, store):
        training = train_job.train(engine, store)
    return _as_json(vars(training) | {"model": training.model.name if training.model else None})


@checked
def analyze(
    log: FilePath,
    out: FilePath | None = None,
    *,
    users: FilePath | None = None,
    control: str = "control",
    weights: dict[str, float] | str | None = None,
    tones: str | Sequence[str] | None = None,
    margin: float = 0.01,
    first_screen: int | None = None,
    simulated: bool = False,
) -> Result:
    """Analyse an experiment from its impression log. With `out`, write report.html and report.json there."""
    with tempfile.TemporaryDirectory(prefix="evenrank-") as discarded, BLAS_LIMIT_LOCK:
        report = analysis.analyze(
            Path(log),
            Path(discarded if out is None else out),
            users=None if users is None else Path(users),
            control=control,
            weights=analysis.parse_weights(weights) if isinstance(weights, str) else weights,
            simulated=simulated,
            tones=tones.split(",") if isinstance(tones, str) else tones,
            margin=margin,
            first_screen=first_screen,
        )
    return _as_json(report)


@checked
def tune(
    data: FilePath,
    out: FilePath | None = None,
    *,
    keep: Share = 0.97,
    sample: Annotated[int, Field(ge=10)] = 1_500,
    seed: NonNegativeInt = 0,
    config: FilePath | None = None,
) -> Result:
    """Find the settings that diversify most while keeping a share of relevance.

    With `out`, write them to that TOML file, and a plot beside it.
    """
    if out is not None and Path(out).suffix.lower() == ".png":
        raise InputError("--out is the settings file; give it a name such as tuned.toml")
    with one_faiss_thread(), opened(Path(data), settings_from(config)) as (engine, _):
        tuning = tune_job.tune(engine, keep, sample, seed)
    if out is not None:
        tune_job.write_settings(tuning.best, Path(out), config_file(config))
        plot(tuning, keep, Path(out).with_suffix(".png"))
    return _as_json({"first_screen": engine.arms.standard.first_screen, **asdict(tuning)})


@checked
def export(
    data: FilePath,
    out: FilePath,
    *,
    k: ListLength | None = None,
    policy: PolicyName | None = None,
    exact: bool = False,
    processes: PositiveInt = 1,
    config: FilePath | None = None,
) -> Result:
    """Write every item's list to a table file, and return the numbers of `rows` and `lists`.

    With several `processes`, a script must make this call under `if __name__ == "__main__":`.
    """
    settings, options = settings_from(config), Options(k=k, policy=policy)
    with one_faiss_thread():
        written = export_job.export(
            Path(data), settings, Path(out), options, spreadsheet_safe=not exact, max_processes=processes
        )
    return written._asdict()


def _as_json(result: Result) -> Result:
    """With lists for tuples and text for keys, so that it equals what a command prints."""
    return dict(json.loads(json.dumps(result)))
