"""The report's numbers as tables of text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evenrank.experiments.outcomes import OUTCOMES
from evenrank.experiments.study import Result
from evenrank.experiments.verdict import interval, percent

MODELS = {"poisson": "Poisson", "ols": "OLS", "logit": "Logit (odds)"}
NONE = "–"
TITLES = {
    "effects": "Main effects",
    "non_inferiority": "Non-inferiority",
    "power": "Smallest detectable effects",
    "variance_reduction": "With variance reduction",
    "other_outcomes": "Other outcomes",
    "exposure": "Effects on exposure",
    "balance": "Balance before the experiment",
    "mechanism": "Preference or mechanics",
    "spillover": "Spillover: drift in the control arm",
    "least_squares": "By least squares",
    "adjusted": "Adjusted for covariates",
    "by_query": "For each list",
    "first_query": "First list only",
    "by_position": "For each impression",
    "preference": "By earlier preference",
    "segments": "By earlier exposure and engagement",
    "pentiles": "By pentile",
    "by_trait": "By trait",
    "new_users": "New users",
    "by_week": "By week",
    "by_days_since_trigger": "By days since trigger",
    "persistence": "After launch, against the control arm",
}
SPLITS = ("preference", "segments", "pentiles", "by_trait", "new_users")
# The keys that say which estimate a row is, and the extra figures that some rows have.
LABELS = {
    "variant": "Variant",
    "outcome": "Outcome",
    "split": "Split",
    "group": "Group",
    "adjusted_for": "Controls",
    "contrast": "Contrast",
    "position": "Position",
    "week": "Week",
    "days": "Day",
    "state": "Verdict",
}
EXTRAS = {"variance_removed": "Variance removed", "share_of_gap": "Share of the arms' gap"}


@dataclass(frozen=True)
class Table:
    """The first `labels` columns are text. A row shorter than the headers ends in a note that spans the rest."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    note: str = ""


def number(value: float | None) -> str:
    if value is None:
        return NONE
    style = ",.1f" if abs(value) >= 1000 else "#.4g" if abs(value) >= 1 else ".4f"
    return format(value, style).replace("-", "−")


def share(value: float | None) -> str:
    return NONE if value is None else f"{value:z.1%}".replace("-", "−")


def p_value(p: float | None) -> str:
    return NONE if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def tables(report: Result) -> Iterator[Table]:
    yield _arms(report)
    yield _tone_shares(report)
    for key, title in TITLES.items():
        if not (section := report[key]) or key == "mechanism":
            continue
        if key == "power":
            yield _power(title, section)
        elif key == "balance":
            yield from _balance(title, section)
        elif key == "by_position":
            yield _estimates(title, section["pooled"])
            yield _estimates("At each position", section["each"])
        elif key == "spillover":
            yield _estimates(title, section["tests"], ("Earlier", "Later"))
            yield _estimates("Drift with no experiment", section["before"], ("Earlier", "Later"))
        elif key == "persistence":
            yield _estimates(title, section["effects"], ("Control", "After"))
            yield _estimates("After launch, for each list", section["per_list"], ("Control", "After"))
        elif key == "adjusted":
            yield _estimates(title, section["effects"], note=f"Controls: {', '.join(section['controls'])}.")
        else:
            yield _estimates(title, section if isinstance(section, list) else section["effects"])
    if report["segments"]:
        yield _segment_profile(report["segments"]["profile"])
    yield _group_tests(report)


def _group_tests(report: Result) -> Table:
    tests = {
        (test["variant"], test["outcome"], test["split"]): test
        for key in reversed(SPLITS)
        if report[key]
        for test in report[key]["tests"]
    }
    return Table(
        "Do the groups differ?",
        ["Variant", "Outcome", "Split", "p", "p, corrected"],
        [
            [variant, OUTCOMES[name].label, split, p_value(test["p"]), p_value(test["p_adjusted"])]
            for (variant, name, split), test in tests.items()
        ],
        labels=3,
        note="Wald tests that all groups share one effect, Holm-corrected within each table of groups.",
    )


def _label(row: Result, key: str) -> str:
    if key == "outcome":
        return str(row.get("measure") or OUTCOMES[row[key]].label)
    return str(row[key]).replace("_", " ") if key == "state" else str(row[key])


def _estimates(
    title: str, rows: list[Result], sides: tuple[str, str] = ("Control", "Variant"), note: str = ""
) -> Table:
    labels, extras = ([key for key in keys if rows and key in rows[0]] for keys in (LABELS, EXTRAS))
    body = []
    for row in rows:
        cells = [*(_label(row, key) for key in labels), MODELS[row["model"]], f"{row['n']:,}"]
        cells += [number(row["control_mean"]), number(row["variant_mean"])]
        if row["coef"] is None:
            cells.append(row["note"])
        else:
            cells += [f"{number(row['coef'])} ({number(row['se'])})", p_value(row["p"])]
            cells += [NONE, NONE] if row["change"] is None else [percent(row["change"]), interval(row)]
            cells += [share(row[key]) for key in extras]
        body.append(cells)
    figures = ["n", *(f"{side} mean" for side in sides), "Coefficient (s.e.)", "p", "Change", "95% interval"]
    headers = [*(LABELS[key] for key in labels), "Model", *figures, *(EXTRAS[key] for key in extras)]
    return Table(title, headers, body, len(labels) + 1, note)


def _arms(report: Result) -> Table:
    counts = ["Users", "Lists", "Impressions", "Saves"]
    divs = [
        f"Div@{report['first_screen']} (first screen)",
        "The same, focal item labelled",
        f"Div@{report['k']}",
    ]
    headers = ["Arm", *counts, *divs, "Items shown", "Gini", "Gini of saves"]
    rows = [
        [
            name,
            *(f"{arm[key]:,}" for key in ("users", "queries", "impressions", "saves")),
            *(
                share(arm[key])
                for key in ("div_at_first_screen", "div_at_first_screen_labelled", "div_at_k", "coverage")
            ),
            *(f"{arm[key]:.3f}" for key in ("gini", "gini_saves")),
        ]
        for name, arm in report["arms"].items()
    ]
    return Table("Arms", headers, rows)


def _tone_shares(report: Result) -> Table:
    measures = {"weighted_tone_shares": "Weighted by position", "tone_shares": "Unweighted"}
    rows = [
        [label, name, *map(share, arm[key].values())]
        for key, label in measures.items()
        for name, arm in report["arms"].items()
        if report["tones"]
    ]
    headers = ["Share", "Arm", *(tone.replace("_", " ") for tone in report["tones"])]
    note = "Of labelled impressions. A position weighs 1 / log2(1 + position), as fewer people look further down."
    return Table("Tone shares", headers, rows, labels=2, note=note)


def _power(title: str, rows: list[Result]) -> Table:
    body = [
        [
            row["variant"],
            _label(row, "outcome"),
            share(row["smallest_effect"]),
            f"{row['users']:,}",
            f"{needed:,}" if (needed := row["users_for_margin"]) else NONE,
        ]
        for row in rows
    ]
    headers = ["Variant", "Outcome", "Smallest change", "Users in both arms", "Users needed for the margin"]
    return Table(title, headers, body, 2, "At 80% power and the 5% level.")


def _balance(title: str, balance: Result) -> Iterator[Table]:
    yield _estimates(title, balance["measures"])
    rows = [[row["trait"], p_value(row["p"]), p_value(row.get("p_adjusted"))] for row in balance["traits"]]
    note = "Chi-squared tests across all arms."
    yield Table("Balance of traits", ["Trait", "p", "p, corrected"], rows, note=note)


def _segment_profile(profile: list[Result]) -> Table:
    rows = [
        [row["group"], f"{row['users']:,}", number(row["exposure_entropy"]), share(row["save_rate"])]
        for row in profile
    ]
    headers = ["Segment", "Users", "Exposure entropy", "Saves per impression"]
    return Table("The segments before the experiment", headers, rows)
