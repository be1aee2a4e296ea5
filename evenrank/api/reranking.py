"""`evenrank.rerank`."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from evenrank.api.arguments import FilePath, as_list, comma_list, parse, settings_from
from evenrank.catalog.reading.scales import tones_for
from evenrank.engine.rerank import Reranker, RerankQuery
from evenrank.errors import InputError


def rerank(
    scores: Collection[Any],
    tones: Collection[Any],
    k: int | None = None,
    *,
    diversity: float | None = None,
    embeddings: Collection[Any] | None = None,
    content_diversity: float | None = None,
    tone_scale: str | None = None,
    tone_groups: str | Sequence[str] | None = None,
    config: FilePath | None = None,
) -> list[int]:
    """The indices, from 0, of up to `k` candidates in the order to show them, as POST /rerank chooses them.

    `scores`, `tones` and `embeddings` are lists or arrays with one entry for each candidate. None or NaN is no
    tone. `tone_scale` and `tone_groups` are as for `build`; by default the tones are the four usual ranges.
    """
    columns = {"score": as_list(scores, "scores"), "skin_tone": list(map(_label, as_list(tones, "tones")))}
    if embeddings is not None:
        columns["embedding"] = as_list(embeddings, "embeddings")
    if len(set(map(len, columns.values()))) > 1:
        lengths = ", ".join(f"{len(column)} {name}s" for name, column in columns.items())
        raise InputError(f"there are {lengths}; give one of each for every candidate")
    rows = enumerate(zip(*columns.values(), strict=True))
    candidates = [dict(zip(columns, row, strict=True), id=index) for index, row in rows]
    options = {"k": k, "diversity": diversity, "content_diversity": content_diversity}
    query = parse(RerankQuery, {"candidates": candidates, **options})
    reranker = Reranker.without_catalog(settings_from(config), tones_for(tone_scale, comma_list(tone_groups)))
    return [int(entry["id"]) for entry in reranker.rerank(query)]


def _label(tone: Any) -> Any:
    """A column of numbered tones with gaps arrives as floats and NaN, and pandas has an NA of its own."""
    if type(tone).__name__ == "NAType" or (isinstance(tone, float) and math.isnan(tone)):
        return None
    return int(tone) if isinstance(tone, float) and tone.is_integer() else tone
