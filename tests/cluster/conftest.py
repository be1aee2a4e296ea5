import pytest

from tests.cluster.nodes import Cluster


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """3 primaries and 3 replicas, emptied for each test. A test that harms a node mends it."""
    shared_cluster.empty()
    return shared_cluster


@pytest.fixture
def own_cluster(tmp_path_factory):
    """For a test that changes which nodes there are."""
    with Cluster(tmp_path_factory.mktemp("own-cluster")) as cluster:
        yield cluster


@pytest.fixture
def catalog_file(built_synthetic):
    return built_synthetic / "catalog.parquet"
