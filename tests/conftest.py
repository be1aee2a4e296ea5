import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from tests.running import Redis, Service, run

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """The commands and services that tests start fail on the same warnings as the tests."""
    os.environ["PYTHONWARNINGS"] = ",".join(config.getini("filterwarnings"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may skip in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real catalogs in ../shared/data are missing")
    return folder


@pytest.fixture(scope="session")
def built_synthetic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synthetic")
    run("generate", "--items", 2000, "--dim", 32, "--out", folder / "catalog.parquet")
    run("build", folder / "catalog.parquet", "--data", folder / "data")
    return folder


@pytest.fixture
def data(built_synthetic, tmp_path):
    """A data folder of the test's own: 2,000 synthetic items of 32 dimensions, with ids from 00000."""
    return shutil.copytree(built_synthetic / "data", tmp_path / "data")


@pytest.fixture(scope="module")
def service(built_synthetic, tmp_path_factory):
    """Serves a copy of the same items to one file's tests."""
    data = shutil.copytree(built_synthetic / "data", tmp_path_factory.mktemp("served") / "data")
    with Service(data) as running:
        yield running


@pytest.fixture(scope="session")
def foundations(shared_data, tmp_path_factory):
    """A data folder that tests share, and so copy before they change it."""
    folder = tmp_path_factory.mktemp("foundations")
    run("build", shared_data / "foundations.parquet", "--data", folder)
    return folder


@pytest.fixture
def redis_server(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def store_env(request):
    """The variables that choose each store."""
    return (
        {"EVENRANK_REDIS_URL": request.getfixturevalue("redis_server").url}
        if request.param == "redis"
        else {}
    )
