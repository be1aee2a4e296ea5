"""`evaluate`."""

import json
from typing import Annotated, Any

import typer

from evenrank.options import AsJson, Config, Data
from evenrank.printing import table

app = typer.Typer()


@app.command()
def evaluate(
    data: Data,
    as_json: AsJson = False,
    k: Annotated[
        int | None, typer.Option(min=1, max=500, help="The length of a list; 20 by default.")
    ] = None,
    sample: Annotated[int, typer.Option(min=1, help="How many focal items to try.")] = 10_000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    config: Config = None,
) -> None:
    """Measure diversity, relevance and concentration for each policy."""
    from service.jobs import evaluate as job
    from service.opening import opened, use_one_thread
    from service.settings import load_settings

    use_one_thread()
    with opened(data, load_settings(config)) as (engine, _):
        results = job.evaluate(engine, k, sample, seed)
    print(json.dumps(results, indent=2) if as_json else _as_text(results))


def _as_text(results: dict[str, Any]) -> str:
    policies = results["policies"]
    tones = list(policies["utility"]["tone_shares"])
    measures = {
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
    ]
    for name, found in policies.items():
        rows = ([focal, *percentages(shares)] for focal, shares in found["tone_by_focal_tone"].items())
        parts.append(table([f"{name}, by focal tone", *tones], rows))
    return "\n\n".join(parts)
