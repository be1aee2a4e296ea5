"""The report as one HTML page that needs no network."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from evenrank.experiments.drawing import colour
from evenrank.experiments.outcomes import OUTCOMES, effect_label
from evenrank.experiments.report.chapters import chapters
from evenrank.experiments.report.plots import tone_colours
from evenrank.experiments.report.tables import TITLES, p_value, tables
from evenrank.experiments.study import Result
from evenrank.experiments.verdict import interval, percent


def render(report: Result) -> str:
    environment = Environment(
        loader=PackageLoader("evenrank.experiments.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "interval": interval, "p_value": p_value}
    return environment.get_template("report.html").render(
        report=report,
        colours={arm: colour(index) for index, arm in enumerate(report["arms"])},
        tone_colours=dict(zip(report["tones"], tone_colours(report), strict=True)),
        effect_label=effect_label,
        chapters=chapters(report),
        tables=[table for table in tables(report) if table.rows],
        left_out=_left_out(report),
    )


def _left_out(report: Result) -> dict[str, list[str]]:
    """The analyses that are missing, under each reason."""
    by_reason: dict[str, list[str]] = {}
    for key, reason in report["left_out"].items():
        name = OUTCOMES[key].label if key in OUTCOMES else TITLES.get(key, key.replace(":", ": ", 1))
        by_reason.setdefault(reason, []).append(name)
    return by_reason
