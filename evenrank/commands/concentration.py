"""`evenrank urn` and `evenrank market`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from evenrank.options import AsJson
from evenrank.printing import table
lazy from evenrank.experiments.concentration import comparison
lazy from evenrank.experiments.concentration import urn as urn_model
lazy from evenrank.experiments.concentration.figures import write_market, write_urn
lazy from evenrank.experiments.concentration.market import Market

app = typer.Typer()

Seed = Annotated[int, Option(min=0, help="The seed of the random draws.")]
Out = Annotated[Path | None, Option(file_okay=False, help="A folder to write the plots in.")]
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


@app.command()
def urn(
    p: Annotated[float, Option(min=0, max=1, help="The chance that a shopper prefers white.")] = 0.7,
    r: Annotated[float, Option(min=0, max=1, help="The chance of taking the recommendation.")] = 0.5,
    s: Annotated[float, Option(min=0, max=1e6, help="How sharply the recommender favours the leader.")] = 50,
    purchases: Annotated[int, Option(min=2, max=50_000, help="Purchases in each market.")] = 5000,
    sweep: Annotated[bool, Option("--sweep", help="Also try every (p, r). Implied by --out.")] = False,
    seed: Seed = 0,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Fleder and Hosanagar's two-urn model of how a recommender concentrates sales."""
    settings = urn_model.Urn(p, r, s)
    result = urn_model.summarise(settings, purchases)
    if sweep or out:
        result["sweep"] = urn_model.sweep(settings)
    if out:
        typer.echo(f"Wrote {', '.join(write_urn(out, settings, result, seed))} in {out}", err=True)
    typer.echo(json.dumps(result, allow_nan=False) if as_json else _describe_urn(result))


@app.command()
def market(
    runs: Annotated[int, Option(min=1, max=100_000, help="The number of maps.")] = 1000,
    shoppers: Annotated[int, Option(min=2, max=2000, help="Shoppers on a map.")] = 50,
    products: Annotated[int, Option(min=2, max=2000, help="Products on a map.")] = 50,
    periods: Annotated[int, Option(min=1, max=10_000, help="Periods without, then with, advice.")] = 100,
    k: Annotated[float, Option(min=0, max=30, help="How much distance matters to shoppers.")] = 10.0,
    delta: Annotated[float, Option(min=0, max=100, help="The salience of a recommended product.")] = 15.0,
    neighbours: Annotated[int, Option(min=1, help="Similar shoppers that a recommender consults.")] = 5,
    eta: Annotated[float, Option(min=0, max=100, help="How hard discovery discounts popularity.")] = 1.25,
    loyalty: Annotated[float, Option(min=-50, max=50, help="Habit; below 0, variety seeking.")] = 0.0,
    awareness: Annotated[float, Option(min=0, max=1, help="The share of products known at first.")] = 1.0,
    externality: Annotated[float, Option(min=-10, max=10, help="The utility of log popularity.")] = 0.0,
    sensitivity: Annotated[bool, Option("--sensitivity", help="Vary delta and k. Implied by --out.")] = False,
    seed: Seed = 0,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Fleder and Hosanagar's simulated market, under each recommender."""
    settings = Market(shoppers, products, periods, k, delta, neighbours, eta, loyalty, awareness, externality)
    result = comparison.compare(settings, runs, seed)
    if sensitivity or out:
        result["sensitivity"] = comparison.sensitivity(settings, runs, seed)
    if out:
        typer.echo(f"Wrote {', '.join(write_market(out, settings, result, seed))} in {out}", err=True)
    typer.echo(json.dumps(result, allow_nan=False) if as_json else _describe_market(result))


def _describe_urn(result: dict[str, Any]) -> str:
    points = [
        f"{point:.2f}" if stable else f"{point:.2f} (unstable)"
        for point, stable in zip(result["fixed_points"], result["stable"], strict=True)
    ]
    end = "White's share ends at {share:.2f} in {probability:.1%} of markets"
    lines = [
        f"Fixed points: {', '.join(points)}",
        *map(end.format_map, result["outcomes"]),
        "Expected Gini {expected_gini:.2f}, against {gini_without:.2f} with no recommender".format_map(
            result
        ),
    ]
    if sweep := result.get("sweep"):
        lines.append(
            f"Over all (p, r), the recommender raises the expected Gini at {sweep['share_concentrated']:.0%} "
            f"of points, and lowers it at {sweep['share_diversified']:.0%}"
        )
    return "\n".join(lines)


def _describe_market(result: dict[str, Any]) -> str:
    rows = result["recommenders"]
    columns = {key: [_cell(key, row[key]) for row in rows.values()] for key in MARKET_COLUMNS}
    if columns["welfare"] == columns["utility"]:  # they differ only by loyalty and the externality
        del columns["welfare"]
    parts = [
        f"Means over {result['settings']['runs']:,} simulated maps",
        table(["", *(MARKET_COLUMNS[key][0] for key in columns)], zip(rows, *columns.values(), strict=True)),
    ]
    for setting, points in result.get("sensitivity", {}).items():
        ginis = [[name, *(f"{point['recommenders'][name]['gini']:.3f}" for point in points)] for name in rows]
        parts.append(table([f"Gini by {setting}", *(f"{point['value']:g}" for point in points)], ginis))
    return "\n\n".join(parts)


def _cell(key: str, value: float | None) -> str:
    if value is None:
        return "-"
    return "<1e-6" if key == "p" and value < 1e-6 else format(value, MARKET_COLUMNS[key][1])
