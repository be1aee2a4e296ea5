"""The suites that FAISS, SQLite and one Redis server pass, on a cluster."""

import pytest

from service.settings import Settings
from service.stores.base import open_store
from tests.service.test_retrieval_contract import RetrievalContract
from tests.service.test_store_contract import StoreContract


class TestClusterStore(StoreContract):
    @pytest.fixture
    def opener(self, tmp_path, cluster):
        return lambda: open_store(tmp_path, Settings(redis_url=cluster.url))


class TestClusterRetrieval(RetrievalContract):
    @pytest.fixture
    def settings(self, cluster):
        return cluster.settings
