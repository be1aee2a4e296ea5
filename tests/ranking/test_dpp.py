from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenrank.ranking.caps import NO_CAPS, make_caps
from evenrank.ranking.diversify import Diversifier
from evenrank.ranking.dpp import NO_VECTORS, Pool
from evenrank.ranking.round_robin import round_robin

seeds, thetas = st.integers(0, 2**32), st.sampled_from([2.0, 40.0])


def textbook(utility, groups, k, theta, window, vectors=None, content=0.0):
    """Greedy MAP by determinants of the paper's kernel, conditioned on the last `window` picks."""
    similarity = np.exp(-((groups[:, None] - groups.astype(float)) ** 2) / (2 * 0.5**2))
    if content:
        similarity = (1 - content) * similarity + content * (vectors.astype(float) @ vectors.T)
    quality = np.exp(theta * utility)
    kernel = np.outer(quality, quality) * (0.01 * np.eye(len(groups)) + 0.99 * similarity)
    picks = []
    for _ in range(min(k, len(groups))):
        rest = [item for item in range(len(groups)) if item not in picks]
        subsets = np.array([[*picks[-window:], item] for item in rest])
        picks.append(rest[np.linalg.slogdet(kernel[subsets[:, :, None], subsets[:, None, :]])[1].argmax()])
    return picks


def select(
    diversifier, utility, groups, above_floor, k, diversity=0.5, caps=NO_CAPS, vectors=NO_VECTORS, content=0.0
):
    return diversifier.select(Pool(utility, groups, above_floor, vectors, caps), k, diversity, content)


def caps_on(values, limits):
    """`values` has, for each cap, each candidate's list of values from 0 to 9."""
    pairs = [
        (item, 10 * cap + one)
        for cap, held in enumerate(values)
        for item, own in enumerate(held)
        for one in own
    ]
    items, quotas = np.array(pairs, np.int64).reshape(-1, 2).T
    return make_caps(len(values[0]), items, quotas, np.repeat(limits, 10))


def candidates(seed, tones=4, unlabelled=False):
    random = np.random.default_rng(seed)
    count = int(random.integers(1, 70))
    groups = random.choice(tones + unlabelled, count, p=random.dirichlet(np.ones(tones + unlabelled))).astype(
        np.int8
    )
    vectors = random.normal(size=(count, 8)) + 1
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return (
        random.random(count) * random.choice([0.2, 1, 3]),
        groups,
        vectors.astype(np.float32),
        np.ones(count, bool),
    )


@settings(max_examples=150)
@given(
    seeds,
    st.integers(1, 60),
    st.integers(2, 12),
    st.integers(1, 25),
    st.sampled_from([0.0, 0.3, 1.0]),
    st.floats(0.1, 0.9),
)
def test_picks_are_the_textbook_greedy_unless_the_promise_steps_in(
    seed, k, tones, window, content, diversity
):
    utility, groups, vectors, everyone = candidates(seed, tones)
    expected = textbook(utility, groups, k, 2 * (1 - diversity) / diversity, window, vectors, content)
    picks = select(
        Diversifier(tones, window=window),
        utility,
        groups,
        everyone,
        k,
        diversity,
        vectors=vectors,
        content=content,
    )
    reachable = min(k, len(set(groups)))
    screen = max(8, tones)
    if diversity < 0.5 or len(set(groups[expected][:screen])) == reachable:
        assert picks.tolist() == expected
    else:
        assert len(set(groups[picks][:screen])) == reachable
        # It changes nothing until there are just enough places left.
        first_change = next(at for at, pick in enumerate(picks) if pick != expected[at])
        assert len(set(groups)) - len(set(groups[picks[:first_change]])) >= min(k, screen) - first_change


@pytest.mark.parametrize("content", [0.0, 0.5])
def test_a_long_list_does_not_drift_from_the_textbook(content):
    random = np.random.default_rng(0)
    utility, groups = random.random(330), random.integers(0, 4, 330).astype(np.int8)
    vectors = random.normal(size=(330, 64)) + 2
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    picks = select(Diversifier(4), utility, groups, np.ones(330, bool), 300, vectors=vectors, content=content)
    assert picks.tolist() == textbook(utility, groups, 300, 2, 20, vectors, content)


@settings(max_examples=300)
@given(seeds, st.integers(1, 30), st.floats(0.5, 1), st.sampled_from([0.0, 0.5]), st.integers(4, 20), thetas)
def test_the_promise_the_floor_and_unlabelled_places(seed, k, diversity, content, first_screen, theta):
    utility, groups, vectors, _ = candidates(seed, unlabelled=True)
    above_floor = utility > 0.15
    plain = np.argsort(-utility)[:k]
    diversifier = Diversifier(4, theta, first_screen=first_screen)
    picks = select(diversifier, utility, groups, above_floor, k, diversity, vectors=vectors, content=content)
    assert len(set(picks)) == len(plain)
    assert (groups[picks] == 4).tolist() == (groups[plain] == 4).tolist()
    assert content or picks[groups[picks] == 4].tolist() == plain[groups[plain] == 4].tolist()
    due = set(groups[above_floor]) - {4}
    # The labelled places of the first screen, and after it as many more as the tones need.
    in_time = groups[picks][groups[picks] < 4][: max(len(due), (groups[plain][:first_screen] < 4).sum())]
    assert len(due & set(in_time)) == min(len(due), len(in_time))
    other = np.random.default_rng(seed).random(len(utility))
    placed = diversifier.select_and_order(Pool(other, groups, above_floor), utility, k, diversity, 0.0)
    assert (groups[placed] == 4).tolist() == (groups[plain] == 4).tolist()
    unlabelled = placed[groups[placed] == 4].tolist()
    chosen = [one for one in np.argsort(-other) if groups[one] == 4][: len(unlabelled)]
    assert unlabelled == sorted(chosen, key=lambda one: -utility[one])
    assert picks[~above_floor[picks]].tolist() == plain[~above_floor[plain]].tolist()


@settings(max_examples=300)
@given(seeds, st.integers(1, 20), st.integers(1, 2), st.sampled_from([0.0, 0.5]))
def test_caps_hold_and_cost_no_length(seed, k, cap_count, content):
    utility, groups, vectors, everyone = candidates(seed, unlabelled=True)
    random = np.random.default_rng(seed)
    values = [[random.integers(0, 10, random.integers(0, 3)) for _ in groups] for _ in range(cap_count)]
    limits = random.integers(1, 4, cap_count)
    caps = caps_on(values, limits)
    picks = select(Diversifier(4), utility, groups, everyone, k, 0.5, caps, vectors, content)
    assert len(set(picks)) == len(select(Diversifier(4), utility, groups, everyone, k, 0.0, caps))
    for held, limit in zip(values, limits, strict=True):
        assert all(
            count <= limit for count in Counter(one for pick in picks for one in set(held[pick])).values()
        )


def test_a_cap_is_saved_for_the_tone_that_needs_it():
    utility, groups = np.array([1.0, 0.9, 0.8, 0.3]), np.array([0, 0, 0, 3], np.int8)
    caps = caps_on([[[7], [8], [9], [7]]], [1])
    assert select(Diversifier(4), utility, groups, np.ones(4, bool), 3, caps=caps).tolist() == [1, 3, 2]


def test_the_place_saved_for_a_tone_is_on_the_first_screen():
    utility, groups = np.linspace(1, 0.3, 30), np.array([0] * 29 + [3], np.int8)
    caps = caps_on([[[7], *[[]] * 28, [7]]], [1])
    picks = select(Diversifier(4, theta=40), utility, groups, np.ones(30, bool), 20, caps=caps)
    assert picks.tolist() == [*range(1, 8), 29, *range(8, 20)]


def test_a_late_item_below_the_floor_does_not_keep_the_promise_for_a_capped_tone():
    utility, groups = np.linspace(1, 0.1, 12), np.array([0] * 10 + [3, 3], np.int8)
    caps = caps_on([[[7], *[[]] * 9, [7], []]], [1])
    picks = select(Diversifier(4), utility, groups, np.arange(12) < 11, 11, caps=caps)
    assert 10 in picks[:8]


@given(seeds, st.integers(1, 30))
def test_diversity_0_is_the_utility_order_with_ties_in_input_order(seed, k):
    utility, groups, _, everyone = candidates(seed, unlabelled=True)
    utility = utility.round(1)
    assert (
        select(Diversifier(4), utility, groups, everyone, k, 0.0).tolist()
        == np.argsort(-utility, kind="stable")[:k].tolist()
    )


def test_the_dial_runs_from_utility_to_even():
    utility, groups = np.linspace(1.2, 0.3, 100), np.repeat(np.arange(4, dtype=np.int8), 25)
    largest = [
        np.bincount(groups[select(Diversifier(4), utility, groups, np.ones(100, bool), 20, dial)]).max()
        for dial in (0.0, 0.25, 0.5, 0.75, 1.0)
    ]
    assert largest == sorted(largest, reverse=True) and (largest[0], largest[-1]) == (20, 5)


@pytest.mark.parametrize("group", [0, 4])
def test_content_keeps_near_duplicates_apart(group):
    vectors = np.repeat(np.eye(3, dtype=np.float32), 3, axis=0)
    arguments = np.linspace(1, 0.8, 9), np.full(9, group, np.int8), np.ones(9, bool), 3
    assert select(Diversifier(4), *arguments).tolist() == [0, 1, 2]
    assert select(Diversifier(4), *arguments, vectors=vectors, content=0.5).tolist() == [0, 3, 6]


def test_round_robin_takes_turns_above_the_floor():
    utility, groups = np.array([9, 8, 7, 6, 5, 4, 0.1]), np.array([0, 0, 4, 0, 1, 1, 2], np.int8)
    assert round_robin(utility, groups, utility > 1, 4, 5).tolist() == [0, 4, 2, 1, 5]
