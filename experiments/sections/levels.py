"""Effects for each list and each position, with errors clustered by user (appendix E)."""

import numpy as np
import polars as pl
from numba import njit
from numpy.typing import NDArray

from evenrank.experiments.outcomes import PER_LIST
from evenrank.experiments.reading.summary import TOP
from evenrank.experiments.sections.checks import lists_with_a_repeated_position
from evenrank.experiments.sections.effects import with_controls
from evenrank.experiments.study import LeftOut, Result, Study


def by_query(study: Study) -> list[Result]:
    """Table E5: with no controls, with the users' controls, and with those and the date."""
    outcomes = study.available(PER_LIST)
    users, controls = with_controls(study)
    lists = study.during.select("user", "variant", "day", *outcomes, queries=1)
    lists = lists.join(users.select("user", *controls), on="user", maintain_order="left")
    models: list[tuple[str, pl.DataFrame, list[str]]] = [("none", users, [])]
    if controls:
        models.append(("users", users, controls))
    models.append(("users and date" if controls else "date", lists, [*controls, "day"]))
    return [
        row
        for name in outcomes
        for label, rows, held in models
        for row in study.compare(rows, name, size="queries", controls=held, adjusted_for=label)
    ]


def first_query(study: Study) -> list[Result]:
    """Table E7: no earlier list in the experiment can have steered the user to this one."""
    outcomes = study.available(PER_LIST)
    lists = study.during.select("user", "variant", "ts", *outcomes)
    first = lists.filter(pl.col("ts") == pl.col("ts").min().over("user"))
    first = first.unique("user", keep="first", maintain_order=True)
    return [row for name in outcomes for row in study.compare(first, name)]


def by_position(study: Study) -> Result:
    """Table E6 (`pooled`) and Figure E4 (`each`), by least squares on the impressions."""
    if lists_with_a_repeated_position(study):
        raise LeftOut(
            "some lists repeat a position; give each list its own request_id, and each item one row"
        )
    outcomes = study.available(PER_LIST)
    user, members = study.during["user"].to_numpy(), study.users["user"].to_numpy()
    counts = {
        name: _count_bits(user, study.during[f"at:{name}"].to_numpy(), members[-1] + 1)[members].T
        for name in ("shown", *outcomes)
    }
    each, parts = [], []
    for index in np.flatnonzero(counts["shown"].any(axis=1)).tolist():
        rows = study.users.select("user", "variant", position=pl.lit(index + 1, pl.UInt8))
        parts.append(rows.with_columns(**{name: by_place[index] for name, by_place in counts.items()}))
        each += [
            row
            for name in outcomes
            for row in study.compare(parts[-1], name, "ols", size="shown", position=index + 1)
        ]
    impressions = pl.concat(parts)
    pooled = []
    for name in outcomes:
        pooled += study.compare(study.users, name, "ols", size="shown", adjusted_for="none")
        pooled += study.compare(
            impressions, name, "ols", size="shown", controls=["position"], adjusted_for="position"
        )
    return {"pooled": pooled, "each": each}


@njit(cache=True, nogil=True)
def _count_bits(user: NDArray[np.uint32], bits: NDArray[np.uint32], users: int) -> NDArray[np.uint32]:
    counts = np.zeros((users, TOP), np.uint32)
    for row in range(len(user)):
        if bits[row]:
            for place in range(TOP):
                counts[user[row], place] += (bits[row] >> place) & 1
    return counts
