"""Related items that cover every skin tone and spread exposure.

    evenrank.build("catalog.parquet", data="data")
    with evenrank.open("data") as shop:
        answer = shop.related(item_id="00042", k=10)

Each function loads its libraries when it is first used. docs/python.md is the manual.
"""

from evenrank.errors import InputError, Unavailable, UnknownItem
lazy from evenrank.api.answers import Answer, Explanation, Item
lazy from evenrank.api.building import BuildResult, build
lazy from evenrank.api.jobs import analyze, evaluate, export, train, tune
lazy from evenrank.api.reranking import rerank
lazy from evenrank.api.shop import Shop, open

__all__ = [
    "Answer",
    "BuildResult",
    "Explanation",
    "InputError",
    "Item",
    "Shop",
    "Unavailable",
    "UnknownItem",
    "analyze",
    "build",
    "evaluate",
    "export",
    "open",
    "rerank",
    "train",
    "tune",
]
