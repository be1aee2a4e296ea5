import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from evenrank.catalog.reading import CatalogFile
from evenrank.catalog.tones import FOUR_RANGES
from evenrank.errors import InputError
from evenrank.loadtest.catalog import synthetic_batches, write_catalog


@pytest.fixture(scope="module")
def catalog():
    return pl.concat(synthetic_batches(100_000))


@pytest.fixture(scope="module")
def similarities(catalog):
    """Of 100 labelled items to every other."""
    vectors = catalog["embedding"].to_numpy()
    focal = catalog["skin_tone"].is_in(FOUR_RANGES).arg_true().head(100).to_numpy()
    cosines = vectors[focal] @ vectors.T
    cosines[np.arange(len(focal)), focal] = -1
    return focal, cosines, np.argsort(-cosines, axis=1)[:, :20]


def test_tone_shares(catalog):
    shares = dict(catalog["skin_tone"].value_counts(normalize=True).iter_rows())
    assert [shares["none"], shares[None]] == pytest.approx([0.125, 0.125], abs=0.01)
    assert [shares[tone] / 0.75 for tone in FOUR_RANGES] == pytest.approx([0.45, 0.32, 0.15, 0.08], abs=0.03)


def test_nearest_neighbours_seldom_cover_the_tones(catalog, similarities):
    _, _, nearest = similarities
    covered = [set(FOUR_RANGES) <= set(catalog["skin_tone"].gather(row)) for row in nearest]
    assert np.mean(covered) <= 0.02


def test_every_tone_has_a_relevant_item(catalog, similarities):
    _, cosines, nearest = similarities
    random_pair = np.sum(catalog["embedding"].to_numpy().mean(axis=0) ** 2)
    good_match = np.take_along_axis(cosines, nearest, axis=1).mean(axis=1)
    for tone in FOUR_RANGES:
        best = cosines[:, catalog["skin_tone"].eq_missing(tone).to_numpy()].max(axis=1)
        assert np.min((best - random_pair) / (good_match - random_pair)) > 0.75


def test_neighbours_look_alike(catalog, similarities):
    focal, _, nearest = similarities
    for name in ("category", "pattern"):
        values = catalog[name].to_numpy()
        assert np.mean(values[nearest] == values[focal, None]) > 0.95
    colors = np.array([list(bytes.fromhex(code[1:])) for code in catalog["color"]])
    assert np.abs(colors[nearest] - colors[focal, None]).mean() < 15


def test_brands_have_a_long_tail_and_products_a_few_variants(catalog):
    brands = catalog["brand"].value_counts()["count"]
    assert len(brands) == 200
    assert brands.max() > 20 * brands.median()
    products = catalog.group_by("product").agg(pl.len(), pl.col("brand").n_unique())
    assert set(products["len"]) <= {2, 3}
    assert set(products["brand"]) == {1}
    assert catalog["id"][42] == "00042"
    assert catalog["id"].is_unique().all()


@settings(max_examples=25)
@given(st.integers(1, 300), st.integers(2, 40), st.integers(0, 2**32))
def test_any_size_is_whole_and_repeatable(items, dim, seed):
    frame = pl.concat(synthetic_batches(items, dim, seed))
    vectors = frame["embedding"].to_numpy()
    assert vectors.shape == (items, dim)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert_frame_equal(frame, pl.concat(synthetic_batches(items, dim, seed)))
    assert not frame.equals(pl.concat(synthetic_batches(items, dim, seed + 1)))


@pytest.mark.parametrize("extension", ["parquet", "csv", "tsv", "jsonl"])
def test_each_format_reads_back_as_written(tmp_path, extension):
    write_catalog(tmp_path / f"c.{extension}", 200, dim=8, seed=3)
    (batch,) = CatalogFile(tmp_path / f"c.{extension}").batches()
    (frame,) = synthetic_batches(200, 8, 3)
    assert batch.ids == frame["id"].to_list()
    assert batch.labels == frame["skin_tone"].to_list()
    assert batch.attributes == frame.drop("id", "skin_tone", "embedding").to_dicts()
    np.testing.assert_allclose(batch.vectors, frame["embedding"].to_numpy(), atol=1e-6)


@pytest.mark.parametrize("arguments", [(0, 8, 0), (5, 1, 0), (5, 10_000, 0), (5, 8, -1)])
def test_impossible_requests_write_nothing(tmp_path, arguments):
    with pytest.raises(InputError):
        write_catalog(tmp_path / "c.csv", *arguments)
    assert not list(tmp_path.iterdir())


def test_the_command(tmp_path):
    command = [Path(sys.executable).with_name("evenrank"), "generate", "--items", "7", "--dim", "3", "--out"]
    subprocess.run([*command, tmp_path / "new" / "c.parquet"], check=True)
    assert_frame_equal(pl.read_parquet(tmp_path / "new" / "c.parquet"), pl.concat(synthetic_batches(7, 3)))
