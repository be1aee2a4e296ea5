"""From an impression log to the report of Kumar et al.'s analyses."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from evenrank.catalog.writing import with_progress
from evenrank.errors import InputError
from evenrank.experiments.outcomes import OUTCOMES
from evenrank.experiments.output import check_folder, write_files
from evenrank.experiments.preparation import prepare
from evenrank.experiments.reading.files import log_batches
from evenrank.experiments.reading.log import WORKERS, reduce_log
from evenrank.experiments.reading.summary import OPTIONAL, REQUIRED, TOP
from evenrank.experiments.reading.users import read_users
from evenrank.experiments.regression import quiet_fits
from evenrank.experiments.report.page import render
from evenrank.experiments.sections import checks, decision, effects, exposure, levels, segments, timeline
from evenrank.experiments.study import LeftOut, Result, Study
from evenrank.experiments.verdict import conclude

FORMAT_VERSION = 1
DEFAULT_MARGIN = 0.01

Section = Callable[[Study], Any]
ALWAYS: dict[str, Section] = {
    "srm": checks.sample_ratio,
    "integrity": checks.integrity,
    "arms": exposure.arms,
    "effects": effects.table_1,
    "lorenz": exposure.lorenz_curves,
}
COMPARISONS: dict[str, Section] = {
    "balance": checks.balance,
    "exposure": exposure.exposure,
    "other_outcomes": effects.other_outcomes,
    "least_squares": effects.least_squares,
    "adjusted": effects.adjusted,
    "by_query": levels.by_query,
    "by_position": levels.by_position,
    "first_query": levels.first_query,
    "spillover": timeline.spillover,
    "preference": segments.preference,
    "by_trait": segments.by_trait,
    "new_users": segments.new_users,
    "segments": segments.quadrants,
    "pentiles": segments.pentiles,
    "by_week": timeline.by_week,
    "by_days_since_trigger": timeline.by_days_since_trigger,
    "persistence": timeline.persistence,
    "variance_reduction": decision.variance_reduction,
}


def analyze(
    log: Path,
    out: Path,
    users: Path | None = None,
    *,
    control: str = "control",
    weights: dict[str, float] | None = None,
    simulated: bool = False,
    tones: Sequence[str] | None = None,
    margin: float = DEFAULT_MARGIN,
    first_screen: int | None = None,
) -> Result:
    """Write `report.json` and `report.html` in `out`, and return what the JSON holds."""
    if not 0 < margin < 1:
        raise InputError(
            "--margin is the fall that you would accept, as a share between 0 and 1: 0.01 for 1%"
        )
    if first_screen is not None and not 1 <= first_screen <= TOP:
        raise InputError(f"--first-screen must be from 1 to {TOP}, the positions that the report counts")
    check_folder(out)
    with _with_file_name(users):
        traits = read_users(users) if users else None
    with _with_file_name(log):
        reduced = reduce_log(with_progress(log_batches(log, REQUIRED, OPTIONAL), "Reading", None))
    # The regressions are small, and BLAS threads cost them more than they save.
    with threadpool_limits(1, "blas"):
        study = prepare(
            reduced, traits, control=control, weights=weights, tones=tones, first_screen=first_screen
        )
        report = build_report(study, simulated, margin)
    as_json = json.dumps(report, indent=1, allow_nan=False)
    write_files(out, {"report.json": as_json, "report.html": render(report)})
    return report


def build_report(study: Study, simulated: bool = False, margin: float = DEFAULT_MARGIN) -> Result:
    days = study.during["day"]
    first_day, last_day = (str(day) if day else None for day in (days.min(), days.max()))
    report: Result = {
        "version": FORMAT_VERSION,
        "simulated": simulated or study.log.simulated,
        "verdict": [],
        "control": study.control,
        "variants": study.variants,
        "k": TOP,
        "first_screen": study.first_screen,
        "tones": list(study.tones),
        "deeper_tones": list(study.deeper),
        "log": {"rows": study.log.rows, "first_day": first_day, "last_day": last_day},
    }
    left_out = {name: study.why_missing(name) for name in OUTCOMES if not study.has(name)}
    left_out |= {
        f"trait:{name}": "it has one value, or a different one for most users" for name in study.unused_traits
    }
    arms = set(study.users["variant"].unique())

    def attempt(name: str, section: Section) -> Any:
        try:
            if name not in ALWAYS and (len(arms) < 2 or study.control not in arms):
                raise LeftOut("it needs users in the control arm and in another")
            return section(study)
        except LeftOut as reason:
            left_out[name] = str(reason)
            return None

    def run(sections: dict[str, Section]) -> None:
        with quiet_fits(), ThreadPoolExecutor(WORKERS) as pool:
            results = pool.map(attempt, sections, sections.values())
            counted = tqdm(results, "Analysing", len(sections), leave=False, disable=None)
            report.update(zip(sections, counted, strict=True))

    run(ALWAYS | COMPARISONS)
    reduced = report["variance_reduction"] or []
    built_on_those: dict[str, Section] = {
        "mechanism": partial(decision.mechanism, positions=report["by_position"]),
        "non_inferiority": partial(decision.non_inferiority, margin=margin, reduced=reduced),
        "power": partial(decision.power, margin=margin, reduced=reduced),
    }
    run(built_on_those)
    return report | {"left_out": dict(sorted(left_out.items()))} | conclude(report)


def parse_weights(text: str) -> dict[str, float]:
    parts = [part.rsplit("=", 1) for part in text.split(",")]
    try:
        weights = {arm.strip(): float(weight) for arm, weight in parts}
    except ValueError:
        raise InputError(
            f"--weights {text!r} is not a list of arms and numbers; write it as control=9,b=1"
        ) from None
    if len(weights) < len(parts):
        raise InputError(f"--weights {text!r} names an arm twice; give each once")
    return weights


@contextmanager
def _with_file_name(path: Path | None) -> Iterator[None]:
    """Adds the file's name to an InputError."""
    try:
        yield
    except InputError as error:
        if path is None or str(path) in str(error):
            raise
        raise InputError(f"{path}: {error}") from error
