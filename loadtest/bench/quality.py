"""What the lists hold: diversity beside pyversity's best, recall, and the spread of exposure."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from pyversity import Strategy, diversify

from evenrank.engine.load_engine import opened
from evenrank.engine.pipeline import Engine
from evenrank.engine.queries import Query
from evenrank.engine.settings import Settings
from evenrank.jobs.evaluate import measure
from evenrank.loadtest.bench.case import Case
from evenrank.loadtest.bench.exact import UNLABELLED, Exact, K
from evenrank.loadtest.bench.peer import CANDIDATES, TONES, Rows
from evenrank.loadtest.bench.processes import EVENRANK, cost_of
from evenrank.loadtest.bench.report import Missing, Report
from evenrank.ranking.metrics import div_at_k, shares

KEEP = 0.97
FOCAL_ITEMS, TRIAL_ITEMS, RECALL_QUERIES, SKEWED_REQUESTS = 2_000, 100, 500, 20_000
DIVERSITIES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 0.95)
FINALISTS = 4


class Quality(NamedTuple):
    div_at_k: float
    relevance_kept: float
    deeper_share: float


class Rival(NamedTuple):
    strategy: str
    features: str
    diversity: float


class Judge:
    """Scores lists for a fixed sample of labelled focal items."""

    def __init__(self, exact: Exact, seed: int) -> None:
        self.exact, labelled = exact, np.flatnonzero(exact.groups < UNLABELLED)
        self.focal = np.random.default_rng(seed).permutation(labelled)[:FOCAL_ITEMS]
        self._rows, self._cosines = exact.nearest(exact.vectors[self.focal], CANDIDATES, self.focal)

    def score(self, lists: Rows) -> Quality:
        exact, count = self.exact, len(lists)
        tones = (exact.groups[lists][..., None] == np.arange(UNLABELLED)).sum(axis=1)
        cosines = np.einsum("fd,fkd->fk", exact.vectors[self.focal[:count]], exact.vectors[lists])
        kept = exact.relevance(cosines, self._cosines[:count]).mean()
        return Quality(div_at_k(tones), float(kept), float(shares(tones.sum(axis=0))[2:].sum()))

    def try_rival(self, rival: Rival, count: int) -> Quality:
        """pyversity gets the exact top 200, which is at least as good as HNSW's."""
        exact, lists = self.exact, []
        one_hot = np.eye(UNLABELLED + 1, dtype=np.float32)
        for rows, cosines in zip(self._rows[:count], self._cosines, strict=False):
            features = exact.vectors[rows] if rival.features == "embeddings" else one_hot[exact.groups[rows]]
            lists.append(rows[diversify(features, cosines, K, rival.strategy, rival.diversity).indices])
        return self.score(np.array(lists))

    def best_rival(self) -> tuple[Rival, Quality]:
        """Every setting is tried on a few focal items, and the most promising on all."""
        grid = product(
            [strategy.value for strategy in Strategy], ("embeddings", "one-hot tones"), DIVERSITIES
        )
        trials = {Rival(*setting): self.try_rival(Rival(*setting), TRIAL_ITEMS) for setting in grid}
        hopeful = [rival for rival, found in trials.items() if found.relevance_kept >= KEEP - 0.003]
        finalists = [*sorted(hopeful, key=trials.__getitem__)[-FINALISTS:], Rival("mmr", "embeddings", 0)]
        finals = ((rival, self.try_rival(rival, len(self.focal))) for rival in finalists)
        return max((final for final in finals if final[1].relevance_kept >= KEEP), key=lambda final: final[1])


def _listed(engine: Engine, exact: Exact, **query: Any) -> list[int]:
    return [exact.rows[item_id] for item_id in engine.related(Query.model_validate(query), 0.0).ids]


def _compare(engine: Engine, catalog: Path, seed: int, report: Report, least_div: float | None) -> None:
    judge = Judge(exact := Exact(catalog), seed)
    ours, plain = (
        judge.score(
            np.array([_listed(engine, exact, item_id=exact.ids[row], policy=name) for row in judge.focal])
        )
        for name in ("inclusive", "utility")
    )
    rival, theirs = judge.best_rival()
    name = f"pyversity's best ({rival.strategy.upper()} on {rival.features}, diversity {rival.diversity})"
    report.value(f"Div@20, beside {name}", ours.div_at_k, theirs.div_at_k, at_least=least_div)
    report.value("Relevance kept, beside the same", ours.relevance_kept, theirs.relevance_kept, at_least=KEEP)
    report.value("Div@20, beside `utility`", ours.div_at_k, plain.div_at_k)
    shares = ours.deeper_share, plain.deeper_share
    report.ratio("Share of the two deeper tones, beside `utility`", *shares, at_least=1.1)


@contextmanager
def _engine_of(catalog: Path) -> Iterator[Engine]:
    if not catalog.exists():
        raise Missing(f"there is no {catalog}; name a real catalog with --foundations")
    with TemporaryDirectory() as data:
        cost_of(EVENRANK, "build", catalog, "--data", data)
        with opened(Path(data), Settings()) as (engine, _):
            yield engine


def real(catalog: Path, seed: int, report: Report) -> None:
    with _engine_of(catalog) as engine:
        _compare(engine, catalog, seed, report, 0.9)


def synthetic(case: Case, report: Report) -> None:
    with case.scratch() as data, opened(data, Settings()) as (engine, _):
        _compare(engine, case.catalog()[0], case.seed, report, 0.99 if case.items >= 100_000 else None)


def recall(case: Case, report: Report) -> None:
    """A tone counts twice: its items among the 20 nearest of all, and its own 20 nearest."""
    exact = Exact(case.catalog()[0])
    focal, novel = case.random.integers(case.items, size=RECALL_QUERIES), case.new_vectors(RECALL_QUERIES)
    ways: dict[str, Any] = {
        "item": ([{"item_id": exact.ids[row]} for row in focal], exact.vectors[focal], focal),
        "vector": ([{"embedding": vector} for vector in novel.tolist()], novel, None),
    }

    def hits(way: str, group: int | None) -> tuple[Any, Any]:
        """The groups of the true neighbours, and which of them were listed."""
        queries, vectors, barred = ways[way]
        truth = exact.nearest(vectors, K, barred, group)[0]
        tones = None if group is None else [TONES[group]]
        lists = (_listed(engine, exact, **query, policy="utility", skin_tones=tones) for query in queries)
        found = np.array([np.isin(rows, listed) for rows, listed in zip(truth, lists, strict=True)])
        return exact.groups[truth[truth >= 0]], found[truth >= 0]

    with case.scratch() as data, opened(data, Settings()) as (engine, _):
        for way in ways:
            groups, found = hits(way, None)
            report.value(f"By {way}: overall", found.mean(), at_least=0.98)
            for group, tone in enumerate(TONES):
                report.value(f"By {way}: {tone}, among all", found[groups == group].mean(), at_least=0.95)
                report.value(f"By {way}: {tone}, alone", hits(way, group)[1].mean(), at_least=0.95)


def discovery(catalog: Path, seed: int, report: Report) -> None:
    """Focal items follow Zipf's law, mildly and steeply, over a random order of the catalog."""
    with _engine_of(catalog) as engine:
        random, ids = np.random.default_rng(seed), Exact(catalog).ids
        for exponent in (0.5, 1.0):
            chances = shares(random.permutation(np.arange(1.0, len(ids) + 1) ** -exponent))
            focal = random.choice(ids, SKEWED_REQUESTS, p=chances).tolist()
            ours, plain, inclusive = (
                measure(engine, name, focal) for name in ("discovery", "utility", "inclusive")
            )
            name, div = f"Zipf {exponent}", inclusive["div_at_k"]
            report.ratio(
                f"{name}: impression Gini, beside `utility`", ours["gini"], plain["gini"], at_most=2 / 3
            )
            report.value(f"{name}: Div@20, beside `inclusive`", ours["div_at_k"], div, at_least=div - 0.01)
            report.value(f"{name}: relevance kept", ours["relevance_kept"], at_least=0.95)
