"""Which candidate source searches which kind of catalog."""

from evenrank.catalog.local import LocalCatalog
from evenrank.catalog.protocol import Catalog
from evenrank.retrieval.faiss_source import FaissSource
from evenrank.retrieval.source import Source
lazy from evenrank.retrieval.vector_sets.catalog import RedisCatalog  # Redis's client is slow to import
lazy from evenrank.retrieval.vector_sets.source import VectorSetSource


def source_for(catalog: Catalog) -> Source:
    if isinstance(catalog, LocalCatalog):
        return FaissSource(catalog)
    assert isinstance(catalog, RedisCatalog)
    return VectorSetSource(catalog)
