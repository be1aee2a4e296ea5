"""Making a catalog's vectors from pictures or text. Only `encoders` and `pictures` need the `embed` extra."""

from retrieval.embedding.job import EmbedReport, embed_catalog
from retrieval.embedding.options import EmbedOptions

__all__ = ["EmbedOptions", "EmbedReport", "embed_catalog"]
