"""Reading catalog files, and the tables that they and other files are made of."""

from retrieval.reading.catalog import CatalogFile
from retrieval.reading.options import ReadOptions

__all__ = ["CatalogFile", "ReadOptions"]
