"""Catalogs whose right answers a test can work out for itself."""

from collections import Counter

import numpy as np
import polars as pl

from evenrank.catalog.tones import FOUR_RANGES


def clustered(count, dimensions=16, seed=0):
    random = np.random.default_rng(seed)
    topics = random.integers(0, max(2, count // 150), count)
    groups = random.choice(5, count, p=[0.35, 0.25, 0.12, 0.06, 0.22])
    vectors = random.normal(size=(topics.max() + 1, dimensions))[topics] + 0.45 * random.normal(
        size=(count, dimensions)
    )
    vectors += 0.4 * random.normal(size=(5, dimensions))[groups]
    return pl.DataFrame(
        {
            "id": [f"i{n}" for n in range(count)],
            "embedding": vectors.astype(np.float32),
            "skin_tone": [(*FOUR_RANGES, None)[group] for group in groups],
            "topic": [f"t{topic}" for topic in topics],
            "brand": [f"b{n}" if n else None for n in random.zipf(1.6, count) % 40],
            "size": random.integers(0, 3, count),
            "price": random.uniform(0, 100, count).round(2),
            "tags": [[tag for tag in "xyz" if random.random() < 0.3] for _ in range(count)],
        }
    )


def values_of(item, name):
    value = item.get(name)
    return set(value if isinstance(value, list) else [value]) - {None}


class Oracle:
    """Exact search in plain Python and NumPy."""

    def __init__(self, frame):
        self.items = {row["id"]: row for row in frame.to_dicts()}

    def cosines(self, focal):
        vectors = np.array([item["embedding"] for item in self.items.values()], float)
        query = np.array(self.items[focal]["embedding"] if isinstance(focal, str) else focal, float)
        return dict(
            zip(
                self.items,
                vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query),
                strict=True,
            )
        )

    def nearest(self, focal, k=20, allowed=lambda item: True, caps=None):
        cosines, picks, used = self.cosines(focal), [], Counter()
        for item_id in sorted(cosines, key=lambda one: -cosines[one]):
            item = self.items[item_id]
            values = {(name, value) for name in caps or {} for value in values_of(item, name)}
            if item_id != focal and allowed(item) and all(used[value] < caps[value[0]] for value in values):
                picks.append(item_id)
                used.update(values)
                if len(picks) == k:
                    break
        return picks
