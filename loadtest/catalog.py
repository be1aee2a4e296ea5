"""A synthetic fashion catalog in which, as in Figure 2a of Kumar et al., neighbours mostly share a tone.

Styles come from a hierarchy: category, then family (a pattern), then topic (a colour, and a mix of tones).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenrank.catalog.items import MAX_DIMENSIONS, unit_vectors
from evenrank.catalog.tones import FOUR_RANGES, NO_PERSON
from evenrank.catalog.writing import with_progress, write_table
from evenrank.errors import InputError
from evenrank.loadtest import vocabulary
from evenrank.loadtest.vocabulary import Indices

TONE_MIX = np.array([0.45, 0.32, 0.15, 0.08])
TONE_MIX_CONCENTRATION = 20  # of the Dirichlet distribution from which each topic draws its own mix
UNLABELLED_SHARE = 0.25
LABELS = (*FOUR_RANGES, NO_PERSON, None)
NO_PERSON_LABEL = len(FOUR_RANGES)

# The length of each part of a vector, before it is scaled to 1.
CATEGORY_LENGTH, FAMILY_LENGTH, TOPIC_LENGTH, PRODUCT_LENGTH, VARIANT_LENGTH = 0.55, 0.5, 0.45, 0.25, 0.2
TONE_LENGTH = 0.33
NOISE_LENGTH = 0.1
STYLE_DIMENSIONS = 32

VARIANTS_PER_PRODUCT = 3
NEWEST_DAY = date(2026, 12, 31)
DAYS_ON_SALE = 730
BATCH_ROWS, BATCH_NUMBERS = 20_000, 4_000_000

type Floats = NDArray[np.float32]


def write_catalog(path: Path, items: int, dim: int = 128, seed: int = 0) -> None:
    write_table(path, with_progress(synthetic_batches(items, dim, seed), "Generating", items))


def synthetic_batches(items: int, dim: int = 128, seed: int = 0) -> Iterator[pl.DataFrame]:
    if items < 1:
        raise InputError(f"a catalog needs at least 1 item, not {items}")
    if not 2 <= dim <= MAX_DIMENSIONS:
        raise InputError(f"vectors take 2 to {MAX_DIMENSIONS} dimensions, not {dim}")
    if seed < 0:
        raise InputError(f"the seed must be 0 or more, not {seed}")
    rng = np.random.default_rng(seed)
    topics = _draw_topics(rng, items, dim)
    step = min(BATCH_ROWS, BATCH_NUMBERS // dim)
    digits = max(5, len(str(items - 1)))
    return (
        _draw_items(rng, topics, range(at, min(at + step, items)), digits) for at in range(0, items, step)
    )


@dataclass(frozen=True)
class Topics:
    category: Indices
    pattern: Indices
    color: Indices
    style: Floats
    tone_mix: NDArray[np.float64]  # cumulative
    tone_points: Floats  # a row for each tone, and a last row for items that show no person
    rotation: Floats  # from style and tone into the full dimension


def _random_offsets(rng: np.random.Generator, count: int, dim: int, length: float) -> Floats:
    return rng.standard_normal((count, dim), np.float32) * np.float32(length / np.sqrt(dim))


def _draw_topics(rng: np.random.Generator, items: int, dim: int) -> Topics:
    # Topics grow in number and in size: 125 items each in a catalog of 2,000, and 1,000 in one of 100,000.
    count = max(len(vocabulary.GARMENTS), round(0.45 * items**0.47))
    families = max(len(vocabulary.GARMENTS), round((count * len(vocabulary.GARMENTS)) ** 0.5))
    family = np.arange(count) % families
    category = family % len(vocabulary.GARMENTS)
    tone_dim = min(len(FOUR_RANGES), dim // 2)
    style_dim = min(STYLE_DIMENSIONS, dim - tone_dim)
    style = (
        _random_offsets(rng, len(vocabulary.GARMENTS), style_dim, CATEGORY_LENGTH)[category]
        + _random_offsets(rng, families, style_dim, FAMILY_LENGTH)[family]
        + _random_offsets(rng, count, style_dim, TOPIC_LENGTH)
    )
    basis, _ = np.linalg.qr(rng.standard_normal((dim, style_dim + tone_dim)))
    return Topics(
        category=category,
        pattern=rng.permutation(families)[family] % len(vocabulary.PATTERNS),
        color=rng.permutation(max(count, len(vocabulary.COLORS)))[:count] % len(vocabulary.COLORS),
        style=style,
        tone_mix=rng.dirichlet(TONE_MIX * TONE_MIX_CONCENTRATION, count).cumsum(axis=1),
        tone_points=_tone_points(tone_dim),
        rotation=basis.T.astype(np.float32),
    )


def _tone_points(dim: int) -> Floats:
    """Adjacent ranges lie closer together than distant ones. No person lies at the origin."""
    steps = np.arange(len(FOUR_RANGES))
    variances, axes = np.linalg.eigh(0.55 ** np.abs(steps[:, None] - steps))
    points = (axes * np.sqrt(variances))[:, :dim] * TONE_LENGTH
    return np.vstack([points, np.zeros(dim)]).astype(np.float32)


def _draw_items(rng: np.random.Generator, topics: Topics, rows: range, digits: int) -> pl.DataFrame:
    count = len(rows)
    products = -(-count // VARIANTS_PER_PRODUCT)
    product = rng.permutation(count) % products
    topic = rng.integers(len(topics.style), size=products)[product]

    tone = (rng.random((count, 1)) > topics.tone_mix[topic, :-1]).sum(axis=1)
    chance = rng.random(count)
    tone[chance < UNLABELLED_SHARE / 2] = NO_PERSON_LABEL
    # An item that is not yet labelled still shows someone, so its vector keeps the tone.
    label = np.where(chance > 1 - UNLABELLED_SHARE / 2, LABELS.index(None), tone)

    style_dim, dim = topics.style.shape[1], topics.rotation.shape[1]
    style = (
        topics.style[topic]
        + _random_offsets(rng, products, style_dim, PRODUCT_LENGTH)[product]
        + _random_offsets(rng, count, style_dim, VARIANT_LENGTH)
    )
    rotated = np.hstack([style, topics.tone_points[tone]]) @ topics.rotation
    vectors, _ = unit_vectors(rotated + _random_offsets(rng, count, dim, NOISE_LENGTH))

    age = rng.integers(DAYS_ON_SALE, size=products)[product]
    category, pattern, color = topics.category[topic], topics.pattern[topic], topics.color[topic]
    looks = vocabulary.describe(rng, product, category, pattern, color)
    return pl.DataFrame(
        {
            "id": _padded(np.arange(rows.start, rows.stop), digits),
            **{name: looks[name] for name in ("title", "category", "pattern", "color", "brand")},
            "product": "P" + _padded(rows.start + product, digits),
            "price": looks["price"],
            "in_stock": rng.random(count) < 0.9,
            "created_at": pl.Series(np.datetime64(NEWEST_DAY) - age).cast(pl.String),
            "skin_tone": pl.Series(LABELS).gather(label),
            "embedding": vectors,
        }
    )


def _padded(numbers: Indices, digits: int) -> pl.Series:
    return pl.Series(numbers).cast(pl.String).str.zfill(digits)
