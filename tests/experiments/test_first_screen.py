"""First-screen coverage and tone shares weighted by position, against a direct count."""

import numpy as np
import polars as pl
import pytest

from evenrank.catalog.tones import FOUR_RANGES
from evenrank.errors import InputError
from evenrank.experiments.analysis import analyze
from evenrank.experiments.sections import exposure


def lists_with_every_tone(rows, k):
    on_screen = pl.col("skin_tone").filter(pl.col("position") <= k).drop_nulls()
    return rows.group_by("request_id").agg(every=on_screen.n_unique() == 4)["every"].mean()


@pytest.mark.parametrize("first_screen", [None, 4, 12, 20])
def test_coverage_and_shares_equal_a_direct_count_in_any_row_order(study_of, log, first_screen):
    shuffled = log.sample(fraction=1, shuffle=True, seed=0)
    arms = exposure.arms(study_of(shuffled, batch_rows=20_000, first_screen=first_screen))
    for name, arm in arms.items():
        rows = log.filter(pl.col("position") <= 20, period="during", variant=name)
        assert arm["div_at_first_screen"] == pytest.approx(lists_with_every_tone(rows, first_screen or 8))
        labelled = rows.join(log.drop_nulls("skin_tone"), left_on="focal_id", right_on="item_id", how="semi")
        assert arm["div_at_first_screen_labelled"] == pytest.approx(
            lists_with_every_tone(labelled, first_screen or 8)
        )
        assert arm["div_at_each_k"] == pytest.approx([lists_with_every_tone(rows, k) for k in range(1, 21)])
        weights = [
            (1 / np.log2(1.0 + rows.filter(skin_tone=tone)["position"].to_numpy())).sum()
            for tone in FOUR_RANGES
        ]
        assert list(arm["weighted_tone_shares"].values()) == pytest.approx(weights / sum(weights), abs=1e-6)


def test_the_verdict_gives_both(report):
    treatment, control = report["arms"]["treatment"], report["arms"]["control"]
    assert report["first_screen"] == 8 and treatment["div_at_first_screen"] < treatment["div_at_k"] / 2
    verdict = " ".join(report["verdict"])
    assert f"{treatment['div_at_first_screen']:.1%} of lists held every tone on their first screen" in verdict
    darkest = (arm["weighted_tone_shares"]["darkest"] for arm in (treatment, control))
    assert "darkest {:.1%} ({:.1%})".format(*darkest) in verdict


@pytest.mark.parametrize(("places", "words"), [(0, "from 1 to 20"), (21, "from 1 to 20"), (3, "at least 4")])
def test_a_first_screen_that_cannot_be_measured_is_refused(small_log, tmp_path, places, words):
    small_log.write_parquet(tmp_path / "log.parquet")
    with pytest.raises(InputError, match=words):
        analyze(tmp_path / "log.parquet", tmp_path / "out", first_screen=places)
