"""`evaluate`."""

import json
from typing import Annotated, Any

import typer

import evenrank
from evenrank.options import AsJson, Config, Data, ListLength, Seed
from evenrank.printing import table
lazy from evenrank.engine.load_engine import use_one_thread

app = typer.Typer()


@app.command()
def evaluate(
    data: Data,
    as_json: AsJson = False,
    k: ListLength = None,
    sample: Annotated[int, typer.Option(min=1, help="How many focal items to try.")] = 10_000,
    seed: Seed = 0,
    group_by: Annotated[str | None, typer.Option(help="The attribute to sum supply gaps by.")] = None,
    config: Config = None,
) -> None:
    """Measure diversity, relevance and concentration for each policy."""
    use_one_thread()
    results = evenrank.evaluate(data, k=k, sample=sample, seed=seed, group_by=group_by, config=config)
    print(json.dumps(results, indent=2) if as_json else _as_text(results))


def _as_text(results: dict[str, Any]) -> str:
    policies = results["policies"]
    tones = list(policies["utility"]["tone_shares"])
    measures = {
        "div_at_first_screen": f"Div@{min(results['first_screen'], results['k'])} (first screen)",
        "div_at_k": f"Div@{results['k']}",
        "div_at_k_all_focals": "(all focals)",
        "relevance_kept": "relevance kept",
        "entropy": "entropy",
        "gini": "Gini",
    }

    def percentages(shares: dict[str, float]) -> list[str]:
        return [f"{share:.1%}" for share in shares.values()]

    parts = [
        f"{results['focal_items']:,} focal items of {results['items']:,}. Div@k is over the labelled ones.",
        table(
            ["policy", *measures.values()],
            ([name, *(f"{found[key]:.3f}" for key in measures)] for name, found in policies.items()),
        ),
        table(
            ["tone shares", *tones],
            ([name, *percentages(found["tone_shares"])] for name, found in policies.items()),
        ),
        table(
            ["weighted by position", *tones],
            ([name, *percentages(found["tone_shares_by_position"])] for name, found in policies.items()),
        ),
    ]
    for name, found in policies.items():
        rows = ([focal, *percentages(shares)] for focal, shares in found["tone_by_focal_tone"].items())
        parts.append(table([f"{name}, by focal tone", *tones], rows))
    return "\n\n".join([*parts, *_gaps_as_text(results["supply_gaps"])])


def _gaps_as_text(gaps: dict[str, Any]) -> list[str]:
    share = f"{gaps['items_with_gap']:,} of {gaps['checked']:,}"
    headline = f"Supply gaps: {share} items lack a relevant item of some tone."
    if not gaps["items_with_gap"]:
        return [headline]
    categories = (
        [
            gap["category"] or "(all others)",
            f"{gap['items_with_gap']:,} of {gap['items']:,}",
            f"{gap['traffic_with_gap']:,.0f}",
            ", ".join(f"{tone} {count:,}" for tone, count in gap["missing"].items()),
        ]
        for gap in gaps["categories"][:10]
    )
    items = (
        [f"{gap['id']} {gap['title'] or ''}"[:60], f"{gap['traffic']:,.0f}", ", ".join(gap["missing"])]
        for gap in gaps["items"][:10]
    )
    return [
        headline,
        table([gaps["grouped_by"] or "", "items with a gap", "requests", "missing"], categories),
        table(["item", "requests", "missing"], items),
    ]
