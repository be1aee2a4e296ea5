import polars as pl
import pytest

from evenrank.catalog.reading.formats import ROW
from evenrank.experiments.analysis import build_report
from evenrank.experiments.preparation import prepare
from evenrank.experiments.reading.log import reduce_log
from evenrank.loadtest.planted import planted_log, planted_users


@pytest.fixture(scope="session")
def study_of():
    def study(log, traits=None, batch_rows=10**6, **options):
        return prepare(reduce_log(log.with_row_index(ROW, 1).iter_slices(batch_rows)), traits, **options)

    return study


@pytest.fixture(scope="session")
def log():
    """Lists of uneven length, and some that run past the top 20."""
    rows = pl.concat(planted_log(500, seed=3, save_rate=0.08))
    shift = pl.col("request_id").str.slice(-1).cast(pl.Int16) % 4
    return rows.with_columns(pl.col("position") + shift).filter(pl.col("position") != 5 * shift)


@pytest.fixture(scope="session")
def traits():
    return planted_users(500).select("user_id", "country", "new_user")


@pytest.fixture(scope="session")
def report(study_of, log, traits):
    return build_report(study_of(log, traits))


@pytest.fixture(scope="session")
def small_log():
    return pl.concat(planted_log(30, seed=1, items=50, save_rate=0.2)).filter(pl.col("position") <= 5)
