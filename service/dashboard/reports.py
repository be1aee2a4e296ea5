"""The experiments, and the reports that `evenrank analyze --out DATA/reports/NAME` has left as files."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypedDict

import msgspec
from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from evenrank.service.http.errors import Refusal
from evenrank.service.http.routing import CurrentWorker
from evenrank.service.http.worker import Worker

router = APIRouter(tags=["Operations"])
NO_SCRIPTS_CSP = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"


class Report(TypedDict):
    name: str
    written_at: datetime
    verdict: list[str]
    simulated: bool
    has_page: bool


class Arm(TypedDict):
    name: str
    policy: str
    share: float


class Experiment(TypedDict):
    name: str
    running: bool
    traffic: float
    trigger: dict[str, Any]
    variants: list[Arm]
    report: Report | None


class Experiments(TypedDict):
    experiments: list[Experiment]
    other_reports: list[Report]


class _ReportFile(msgspec.Struct):
    verdict: list[str]
    simulated: bool


@router.get("/experiments")
def list_experiments(worker: CurrentWorker) -> Experiments:
    """The experiments in the settings, each with its report. `other_reports` match no experiment."""
    reports = {name: report for name, folder in _folders(worker).items() if (report := _read(folder))}
    default_policy = worker.engine.arms.standard.defaults["policy"]
    experiments = [
        Experiment(
            name=experiment.name,
            running=experiment.name in worker.engine.running,
            traffic=experiment.traffic,
            trigger=experiment.trigger,
            variants=[
                Arm(
                    name=variant.name,
                    policy=variant.policy or default_policy,
                    share=variant.weight / sum(other.weight for other in experiment.variants),
                )
                for variant in experiment.variants
            ],
            report=reports.pop(experiment.name, None),
        )
        for experiment in worker.settings.experiments
    ]
    others = sorted(reports.values(), key=lambda report: report["written_at"], reverse=True)
    return Experiments(experiments=experiments, other_reports=others)


@router.get("/experiments/report", response_class=HTMLResponse)
def experiment_report(worker: CurrentWorker, name: str) -> HTMLResponse:
    """The page DATA/reports/NAME/report.html."""
    try:
        page = (_folders(worker)[name] / "report.html").read_bytes()
    except KeyError, OSError:
        raise Refusal(
            404, "no such report; write one with `evenrank analyze --out DATA/reports/NAME`"
        ) from None
    return HTMLResponse(page, headers={"Content-Security-Policy": NO_SCRIPTS_CSP})


def _folders(worker: Worker) -> dict[str, Path]:
    """Report folders by name. Callers' names are looked up in it, so they cannot reach other paths."""
    found = worker.folder.path.glob("reports/*/report.json")
    return {file.parent.name: file.parent for file in found if file.parent.name.isprintable()}


def _read(folder: Path) -> Report | None:
    file = folder / "report.json"
    try:
        written_at = datetime.fromtimestamp(file.stat().st_mtime, UTC)
        stored = msgspec.json.decode(file.read_bytes(), type=_ReportFile)
    except OSError:
        return None
    except ValueError:
        stored = _ReportFile(
            ["This report.json cannot be read; run `evenrank analyze` again."], simulated=False
        )
    return Report(
        name=folder.name,
        written_at=written_at,
        verdict=stored.verdict,
        simulated=stored.simulated,
        has_page=(folder / "report.html").is_file(),
    )
