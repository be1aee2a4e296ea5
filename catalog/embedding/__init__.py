"""Making a catalog's vectors from pictures or text. Only `encoders` and `pictures` need the `embed` extra."""

from evenrank.catalog.embedding.job import EmbedReport, embed_catalog
from evenrank.catalog.embedding.options import EmbedOptions

__all__ = ["EmbedOptions", "EmbedReport", "embed_catalog"]
