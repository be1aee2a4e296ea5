"""The shoppers' choices, with no ranker in the loop."""

import numpy as np
import pytest

from evenrank.engine.load_engine import opened
from evenrank.engine.settings import Settings
from evenrank.errors import InputError
from evenrank.loadtest.shoppers import parse_tone_matters
from evenrank.loadtest.shoppers.choice import CLICK, distance, react
from evenrank.loadtest.shoppers.item_traits import draw_item_traits
from evenrank.loadtest.shoppers.people import draw_people

SHOPPERS = 20_000


@pytest.fixture(scope="module")
def item_traits(built_synthetic):
    with opened(built_synthetic / "data", Settings()) as (engine, _):
        yield draw_item_traits(next(engine.catalog.scan())[0], np.random.default_rng(0))


def nearest(arrays, focal, among):
    rows = np.flatnonzero(among & (np.arange(len(among)) != focal))
    return rows[np.argsort(-(arrays.vectors[rows] @ arrays.vectors[focal]))]


def test_the_cosine_is_a_noisy_sign_of_fit(item_traits):
    arrays, overall, near, squares = item_traits.arrays, [], [], []
    for focal in range(30):
        rows = nearest(arrays, focal, np.ones(len(item_traits.ids), bool))
        cosines = arrays.vectors[rows] @ arrays.vectors[focal]
        distances = np.array([distance(arrays, focal, row) for row in rows])
        overall.append(np.corrcoef(cosines, -distances)[0, 1])
        near.append(np.corrcoef(cosines[:20], -distances[:20])[0, 1])
        squares.append(np.mean(distances**2))
    assert np.mean(squares) == pytest.approx(1, abs=0.1)
    assert np.mean(overall) > 0.8
    assert 0.1 < np.mean(near) < 0.7


def clicks_on_another_tone(item_traits, tone_matters):
    """Those on the nearest item of the darkest range, over those of the lightest, from a lightest item."""
    arrays, rng = item_traits.arrays, np.random.default_rng(1)
    tastes = draw_people(item_traits, SHOPPERS, 0, tone_matters, rng).tastes._replace(tone=np.zeros(SHOPPERS))
    if tone_matters == 0:
        tastes = tastes._replace(tone_care=np.zeros(SHOPPERS))
    starts = np.flatnonzero(arrays.tone == 0)[:200]
    chosen, everyone, clicks = rng.integers(len(starts), size=SHOPPERS), np.arange(SHOPPERS), []
    for tone in (1, 0):
        items = np.array([nearest(arrays, focal, arrays.tone == tone)[0] for focal in starts])
        actions, _ = react(
            arrays, tastes, everyone, everyone, starts[chosen], np.ones_like(chosen), items[chosen]
        )
        clicks.append(actions[:, CLICK].sum())
    return clicks[0] / clicks[1]


def test_another_tone_always_costs_something_and_most_in_foundation(item_traits):
    indifferent, between, foundation = (clicks_on_another_tone(item_traits, level) for level in (0, 0.3, 1))
    assert 0.9 > indifferent > 2 * between > 2 * foundation
    assert foundation < 0.02


def test_tone_matters_is_a_name_or_a_number():
    assert [parse_tone_matters(text) for text in ("fashion", "Foundation", "0.25")] == [0, 1, 0.25]
    for text in ("shoes", "1.5", "-1", "nan", ""):
        with pytest.raises(InputError, match="fashion, foundation or a number"):
            parse_tone_matters(text)
