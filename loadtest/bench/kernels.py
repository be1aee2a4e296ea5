"""The DPP alone, on items' real nearest neighbours, beside pyversity's."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from time import perf_counter
from typing import Any

import numpy as np
from pyversity import diversify

from evenrank.loadtest.bench.case import Case
from evenrank.loadtest.bench.exact import UNLABELLED, Exact, K
from evenrank.loadtest.bench.report import Report
from evenrank.ranking.diversify import Diversifier
from evenrank.ranking.dpp import Pool

INPUTS = 50  # different ones in turn, so that the processor cannot learn the branches of one


def calls_per_second(calls: Sequence[Callable[[], Any]], seconds: float) -> float:
    calls[0]()  # compiles
    started, count = perf_counter(), 0
    for call in cycle(calls):
        call()
        count += 1
        if (elapsed := perf_counter() - started) >= seconds:
            break
    return count / elapsed


def dpp(case: Case, report: Report) -> None:
    exact, select = Exact(case.catalog()[0]), Diversifier(UNLABELLED).select
    focal, one_hot = case.random.integers(case.items, size=INPUTS), np.eye(UNLABELLED + 1, dtype=np.float32)
    for size in (200, min(1000, case.items - 1)):
        rows, cosines = exact.nearest(exact.vectors[focal], size, focal)
        utilities, above_floor = exact.relevance(cosines, cosines).astype(np.float64), np.ones(size, np.bool_)
        inputs = [
            (utilities[at], cosines[at], exact.groups[rows[at]], exact.vectors[rows[at]])
            for at in range(INPUTS)
        ]
        tone, content, on_tones, on_embeddings = (
            calls_per_second(calls, case.seconds / 3)
            for calls in (
                [partial(select, Pool(utility, groups, above_floor), K) for utility, _, groups, _ in inputs],
                [
                    partial(select, Pool(utility, groups, above_floor, vectors), K, content=0.5)
                    for utility, _, groups, vectors in inputs
                ],
                [partial(diversify, one_hot[groups], scores, K) for _, scores, groups, _ in inputs],
                [partial(diversify, vectors, scores, K) for _, scores, _, vectors in inputs],
            )
        )
        name = f"20 of {size:,}: lists/s, beside pyversity on"
        report.ratio(f"Tone DPP, {name} embeddings", tone, on_embeddings, at_least=50)
        report.ratio(f"Tone DPP, {name} one-hot tones", tone, on_tones, at_least=50)
        report.ratio(f"Content DPP, {name} embeddings", content, on_embeddings, at_least=7)
