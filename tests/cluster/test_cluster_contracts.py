"""The suites that FAISS, SQLite and one Redis server pass, on a cluster."""

import pytest

from evenrank.engine.settings import Settings
from evenrank.storage.open_store import open_store
from tests.retrieval.test_retrieval_contract import RetrievalContract
from tests.storage.test_store_contract import StoreContract


class TestClusterStore(StoreContract):
    @pytest.fixture
    def opener(self, tmp_path, cluster):
        return lambda: open_store(tmp_path, Settings(redis_url=cluster.url))


class TestClusterRetrieval(RetrievalContract):
    @pytest.fixture
    def settings(self, cluster):
        return cluster.settings
