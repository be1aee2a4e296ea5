import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from evenrank.ranking.engagement import taste
from evenrank.ranking.metrics import div_at_k, entropy_bits, gini, lorenz
from evenrank.ranking.utility import underexposure, weighted_sum

counts = st.lists(st.integers(0, 1000), min_size=1, max_size=30).filter(any)


def test_gini_of_the_papers_two_products():
    assert gini([0.7, 0.3]) == pytest.approx(0.2)


@given(counts, st.integers(0, 5))
def test_gini_is_half_the_relative_mean_difference(values, never_shown):
    everything = np.array(values + [0] * never_shown)
    expected = np.abs(everything[:, None] - everything).mean() / everything.mean() / 2
    assert gini(values, len(everything)) == pytest.approx(expected, abs=1e-9)
    assert 1 - 2 * np.trapezoid(
        lorenz(everything, len(everything) + 1), dx=1 / len(everything)
    ) == pytest.approx(expected, abs=1e-9)


@given(counts)
def test_entropy_matches_scipy(values):
    assert entropy_bits(values) == pytest.approx(entropy(values, base=2))


def test_div_at_k_counts_lists_with_every_tone():
    assert div_at_k(np.array([[1, 1, 1, 17], [5, 5, 10, 0], [0, 0, 0, 0], [5, 5, 5, 5]])) == 0.5


def test_a_missing_objective_adds_nothing():
    assert weighted_sum(
        {"relevance": 1.0, "boost": 0.5}, {"relevance": np.array([1.0, 2]), "boost": np.array([np.nan, 4])}
    ).tolist() == [1, 4]


def test_exposure_never_lifts_an_item_below_the_floor():
    out = np.empty(3)
    underexposure(np.array([99.0, 9.0, 0.0]), 9.0, np.array([True, True, False]), out)
    assert out == pytest.approx(np.log([0.1, 1, 0.1]))


def test_taste_is_the_mean_save_less_its_tone():
    vectors = np.array([[1, 2, 3], [3, 4, 9]], np.float32)
    assert taste(vectors, np.array([0, -1, 1]), np.array([[0, 0, 1]], np.float32)).tolist() == [2, 3, 0]
