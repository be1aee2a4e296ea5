"""The two models' results, for a terminal."""

from typing import Any

MARKET_COLUMNS = {
    "gini": ("Gini", ".3f"),
    "gini_se": ("s.e.", ".4f"),
    "gini_sd": ("s.d.", ".3f"),
    "difference": ("Change", "+.3f"),
    "p": ("Paired p", ".2g"),
    "share_diversified": ("Lowered in", ".0%"),
    "utility": ("Utility", ".2f"),
    "welfare": ("Welfare", ".2f"),
}


def describe_urn(result: dict[str, Any]) -> str:
    points = zip(result["fixed_points"], result["stable"], strict=True)
    lines = [
        "Fixed points: "
        + ", ".join(f"{point:.2f}{'' if stable else ' (unstable)'}" for point, stable in points)
    ]
    lines += [
        f"White's share ends at {end['share']:.2f} in {end['probability']:.1%} of markets"
        for end in result["outcomes"]
    ]
    lines.append(
        f"Expected Gini {result['expected_gini']:.2f}, against {result['gini_without']:.2f} with no recommender"
    )
    if sweep := result.get("sweep"):
        lines.append(
            f"Over all (p, r), the recommender raises the expected Gini at {sweep['share_concentrated']:.0%} "
            f"of points, and lowers it at {sweep['share_diversified']:.0%}"
        )
    return "\n".join(lines)


def describe_market(result: dict[str, Any]) -> str:
    lines = [f"Means over {result['settings']['runs']:,} simulated maps", ""]
    rows = result["recommenders"]
    columns = {key: [_cell(key, row[key]) for row in rows.values()] for key in MARKET_COLUMNS}
    if columns["welfare"] == columns["utility"]:  # they differ only by loyalty and the externality
        del columns["welfare"]
    lines.append(_line("", [MARKET_COLUMNS[key][0] for key in columns]))
    lines += [_line(name, cells) for name, *cells in zip(rows, *columns.values(), strict=True)]
    for setting, points in result.get("sensitivity", {}).items():
        lines += ["", _line(f"Gini by {setting}", [f"{point['value']:g}" for point in points])]
        lines += [
            _line(name, [f"{point['recommenders'][name]['gini']:.3f}" for point in points])
            for name in result["recommenders"]
        ]
    return "\n".join(lines)


def _cell(key: str, value: float | None) -> str:
    if value is None:
        return "-"
    return "<1e-6" if key == "p" and value < 1e-6 else format(value, MARKET_COLUMNS[key][1])


def _line(label: str, cells: list[str]) -> str:
    return f"{label:14}" + "".join(f"{cell:>13}" for cell in cells)
