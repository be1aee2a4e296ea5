"""The hash table of keys, against Python's dict and set."""

import numpy as np
import pytest

from evenrank.catalog.keys import ABSENT, KeyIndex, among, first_appearances, key_set

KEYS = np.random.default_rng(0).integers(0, 5000, 20_000) * 16  # multiples, so that many share a slot


def test_keys_are_numbered_in_the_order_of_their_first_appearance():
    index, expected = KeyIndex(), {}
    assert index.row(0) == ABSENT
    for part in (*np.split(KEYS, 4), KEYS[:10], KEYS[:0]):
        known = index.count
        rows = index.place(part)
        assert rows.tolist() == [expected.setdefault(key, len(expected)) for key in part.tolist()]
        firsts = [rows.tolist().index(row) for row in range(known, len(expected))]
        assert first_appearances(rows, known).tolist() == firsts
    assert index.keys.values.tolist() == list(expected)
    assert index.rows(np.arange(-50, 500)).tolist() == [expected.get(key, ABSENT) for key in range(-50, 500)]


@pytest.mark.parametrize("size", [0, 1, 300])
def test_a_key_set_holds_exactly_its_keys(size):
    members = key_set(KEYS[:size])
    assert {key for key in [0, *KEYS[:2000].tolist()] if among(key, members)} == set(KEYS[:size].tolist())
