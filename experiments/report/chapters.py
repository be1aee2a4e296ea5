"""Which plots the report shows, and how to read each."""

from collections.abc import Iterator
from dataclasses import dataclass

from matplotlib.figure import Figure

from evenrank.experiments.drawing import styled, svg
from evenrank.experiments.outcomes import TABLE_1, effect_label
from evenrank.experiments.report import plots
from evenrank.experiments.study import Result

GROUP_OUTCOMES = TABLE_1[:3]
MAX_PLOTTED_GROUPS = 40
FOCAL_TONES = "Tones shown, by the tone of the focal item"
Drawn = Iterator[tuple[str, str, Figure | None]]


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    svg: str

    @property
    def shows_tones(self) -> bool:
        return self.title == FOCAL_TONES


def chapters(report: Result) -> dict[str, list[Plot]]:
    sources = {"Effects": _effects, "Exposure": _exposure, "Who gains": _groups, "Over time": _timeline}
    with styled():
        drawn = {
            name: [Plot(title, caption, svg(figure)) for title, caption, figure in source(report) if figure]
            for name, source in sources.items()
        }
    return {name: found for name, found in drawn.items() if found}


def _outcome(row: Result) -> str:
    return effect_label(row["outcome"], row["model"])


def _effects(report: Result) -> Drawn:
    yield (
        "Engagement and the breadth of what users save",
        f"Change against control, for each user's saves in the top {report['k']} positions.",
        plots.forest(report, {"": report["effects"]}, _outcome),
    )
    if guardrails := report["non_inferiority"]:
        caption = "A guardrail holds when its whole interval is right of the dashed line, the fall allowed."
        if any(row["variance_reduced"] for row in guardrails):
            caption += " Estimates allow for each user's earlier behaviour."
        yield "Guardrails", caption, plots.forest(report, {"": guardrails}, _outcome, guardrails[0]["margin"])
    if report["by_position"]:
        yield (
            "Effect at each position",
            "Saves per impression against control. "
            "A gain at every position does not come from moving items up the list.",
            plots.series(report, report["by_position"]["each"], "position", "Position"),
        )


def _exposure(report: Result) -> Drawn:
    if report["exposure"]:
        yield (
            "What each arm showed",
            "In the first panel, the last group of bars is Div@k: lists that hold every tone.",
            plots.exposure(report),
        )
        yield (
            FOCAL_TONES,
            "Shares of labelled impressions. Matching on looks tends to repeat the focal item's tone.",
            plots.focal_tones(report),
        )
    yield (
        "Concentration",
        "Lorenz curves over every item in the log. The nearer the diagonal, the more even the shares.",
        plots.lorenz(report),
    )


def _groups(report: Result) -> Drawn:
    def forest(keys: tuple[str, ...], outcomes: tuple[str, ...]) -> Figure | None:
        rows = [row for key in keys if report[key] for row in report[key]["effects"]]
        shown = list(dict.fromkeys(map(_group, rows)))[:MAX_PLOTTED_GROUPS]
        columns = plots.by_outcome([row for row in rows if _group(row) in shown], outcomes)
        return plots.forest(report, columns, _group)

    yield (
        "By earlier preference",
        "Users prefer deeper tones if, before the experiment, they were in the top fifth both for the "
        "variety of tones that they saw (exposure) and for their rate of saving deeper tones (engagement).",
        forest(("preference", "segments"), GROUP_OUTCOMES),
    )
    yield (
        "By pentile of earlier behaviour",
        "Pentile 5 is the highest. Users who tie share a pentile, so one may be missing.",
        forest(("pentiles",), ("saves",)),
    )
    yield (
        "By trait",
        "Among many groups a few differ by chance: the tables test whether the groups really differ.",
        forest(("by_trait", "new_users"), GROUP_OUTCOMES),
    )


def _group(row: Result) -> str:
    if row["split"] in ("preference", "segment", "history"):
        return str(row["group"])
    return f"{row['split'].replace('_', ' ')}: {row['group']}"


def _timeline(report: Result) -> Drawn:
    yield (
        "By week",
        "Saves per list against control. An effect that shrinks may be novelty.",
        plots.series(report, report["by_week"] or [], "week", "Week of the experiment"),
    )
    yield (
        "By days since a user's first list",
        "The same, by how long each user has been in the experiment.",
        plots.series(report, report["by_days_since_trigger"] or [], "days", "Days"),
    )
    if report["persistence"]:
        yield (
            "After launch",
            f"Means per active user over the last {report['persistence']['days']} days of each period. "
            "No control arm runs after launch, so this describes and does not prove.",
            plots.persistence(report),
        )
