"""What each arm showed (Figures 2 and 4, appendix B), and how concentrated impressions and saves were."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenrank.experiments.outcomes import NO_TONES
from evenrank.experiments.reading.log import NEVER_SHOWN
from evenrank.experiments.reading.summary import TOP
from evenrank.experiments.study import LeftOut, Result, Study
from evenrank.ranking.metrics import gini, lorenz, shares

ENTROPY_BINS = 20
# Did the treatment do what it was meant to? The lower half of Table C1.
COUNTED_PER = {
    "complete": "queries",
    "tones_listed": "queries",
    "deeper_shown": "shown",
    "exposure_entropy": None,
}


def arms(study: Study) -> Result:
    summary = {}
    for arm in study.weights:
        lists = _lists(study, arm)
        div = _div_at_each_k(study, lists)
        labelled_focal = lists.filter(study.log.item_tones[lists["focal"].to_numpy()] >= 0)
        labelled_div = _div_at_each_k(study, labelled_focal) if len(labelled_focal) else None
        impressions, saves = _item_counts(study, arm)
        summary[arm] = {
            "users": study.users_in(arm),
            "queries": len(lists),
            "impressions": int(impressions.sum()),
            "saves": int(saves.sum()),
            "div_at_k": div[TOP - 1] if div else None,
            "div_at_first_screen": div[study.first_screen - 1] if div else None,
            "div_at_first_screen_labelled": labelled_div[study.first_screen - 1] if labelled_div else None,
            "div_at_each_k": div,
            "tone_shares": _tone_shares(study, lists, "shown"),
            "weighted_tone_shares": _tone_shares(study, lists, "weight"),
            "coverage": float(np.mean(impressions > 0)),
            "gini": gini(impressions),
            "gini_saves": gini(saves),
        }
    return summary


def lorenz_curves(study: Study) -> Result:
    curves = {}
    for arm in study.weights:
        impressions, saves = _item_counts(study, arm)
        curves[arm] = {"impressions": lorenz(impressions).tolist(), "saves": lorenz(saves).tolist()}
    return curves


def exposure(study: Study) -> Result:
    if len(study.tones) < 2:
        raise LeftOut(NO_TONES)
    edges = np.linspace(0, np.log2(len(study.tones)), ENTROPY_BINS + 1)
    by_arm = {}
    for arm in study.weights:
        lists = _lists(study, arm)
        entropy = study.users.filter(pl.col("variant") == arm)["exposure_entropy"].to_numpy()
        tones_listed = np.bincount(lists["tones_listed"].to_numpy(), minlength=len(study.tones) + 1)
        by_arm[arm] = {
            "tones_in_list": shares(tones_listed).tolist(),
            "by_focal_tone": _by_focal_tone(study, lists),
            "entropy_histogram": shares(np.histogram(entropy.clip(0, edges[-1]), edges)[0]).tolist(),
        }
    tests = []
    for name in study.available(list(COUNTED_PER)):
        tests += study.compare(study.users, name, size=COUNTED_PER[name])
    return {"entropy_edges": edges.tolist(), "arms": by_arm, "effects": tests}


def _lists(study: Study, arm: str) -> pl.DataFrame:
    columns = pl.selectors.matches("^(focal|tones_listed|(shown|weight|height):.*)$")
    return study.during.select("variant", columns).filter(pl.col("variant") == arm)


def _div_at_each_k(study: Study, lists: pl.DataFrame) -> list[float] | None:
    """Div@1 to Div@TOP. A list holds every tone from the position at which the last of them first appears."""
    if len(study.tones) < 2:
        return None
    lowest = lists.select(pl.min_horizontal(f"height:{tone}" for tone in study.tones)).to_series()
    completed_at = np.bincount(lowest.to_numpy(), minlength=TOP + 1)[:0:-1]
    return list((np.cumsum(completed_at) / max(1, len(lists))).tolist())


def _tone_shares(study: Study, lists: pl.DataFrame, kind: str) -> dict[str, float]:
    totals = [lists[f"{kind}:{tone}"].to_numpy().sum(dtype=np.float64) for tone in study.tones]
    return dict(zip(study.tones, shares(totals).tolist(), strict=True))


def _tone_counts(study: Study, lists: pl.DataFrame) -> NDArray[np.uint32]:
    return lists.select(f"shown:{tone}" for tone in study.tones).to_numpy()


def _item_counts(study: Study, arm: str) -> NDArray[np.int64]:
    """Impressions and saves of every item that the log shows anywhere."""
    in_log = study.log.item_tones != NEVER_SHOWN
    return study.log.item_counts.get(arm, np.zeros((2, len(in_log)), np.uint32))[:, in_log].astype(np.int64)


def _by_focal_tone(study: Study, lists: pl.DataFrame) -> Result:
    """A focal item's tone is known if the log also shows it in some list."""
    focal_tone = study.log.item_tones[lists["focal"].to_numpy()]
    counts = _tone_counts(study, lists)
    found = {}
    for tone in study.tones:
        if tone in study.log.tones and (rows := focal_tone == study.log.tones.index(tone)).any():
            found[tone] = {
                "queries": int(rows.sum()),
                "shares": shares([column.sum(where=rows) for column in counts.T]).tolist(),
            }
    return found
