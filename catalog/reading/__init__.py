"""Reading catalog files, and the tables that they and other files are made of."""

from evenrank.catalog.reading.catalog import CatalogFile
from evenrank.catalog.reading.options import ReadOptions

__all__ = ["CatalogFile", "ReadOptions"]
