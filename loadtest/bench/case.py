"""One size of catalog. What is slow to make is made once in the work folder, and its cost is kept."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenrank.loadtest.bench import feedback
from evenrank.loadtest.bench.processes import EVENRANK, Cost, Server, cost_of, redis_in, serving

StoreName = Literal["SQLite", "Redis"]
STORES: tuple[StoreName, ...] = ("SQLite", "Redis")
PEER = (sys.executable, "-m", "evenrank.loadtest.bench.peer")
FULL_SIZE = 1_000_000  # some targets are set for this many items only


@dataclass
class Case:
    items: int
    dim: int
    seed: int
    seconds: float  # of each timed scenario
    work: Path

    def __str__(self) -> str:
        return f"{self.items:,} × {self.dim}"

    @cached_property
    def folder(self) -> Path:
        folder = self.work / f"{self.items}x{self.dim}-seed{self.seed}"
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def if_full_size(self, target: float) -> float | None:
        return target if self.items >= FULL_SIZE else None

    def _once(self, name: str, make: Callable[[Path], Cost]) -> tuple[Path, Cost]:
        path, receipt = self.folder / name, self.folder / f"{name}.cost.json"
        if not receipt.exists():
            print(f"Making {path}", file=sys.stderr)
            shutil.rmtree(path, ignore_errors=True)
            receipt.write_text(json.dumps(make(path)))
        return path, Cost(*json.loads(receipt.read_text()))

    def forget_builds(self) -> None:
        """The catalog and the peer's index stay, as no change to evenrank makes them stale."""
        for receipt in self.folder.glob("evenrank*.cost.json"):
            receipt.unlink()

    def catalog(self) -> tuple[Path, Cost]:
        flags = "--items", self.items, "--dim", self.dim, "--seed", self.seed
        return self._once("catalog.parquet", lambda out: cost_of(EVENRANK, "generate", *flags, "--out", out))

    def built(self) -> tuple[Path, Cost]:
        return self._once(
            "evenrank", lambda out: cost_of(EVENRANK, "build", self.catalog()[0], "--data", out)
        )

    def peer_built(self) -> tuple[Path, Cost]:
        return self._once("peer", lambda out: cost_of(*PEER, "build", self.catalog()[0], out))

    def trained(self, store: StoreName) -> tuple[Path, Cost]:
        """A data folder whose store has users with saves and hides, and a model trained on their feedback."""

        def train(data: Path) -> Cost:
            _copy(self.built()[0], data)
            with store_in(data, store) as url:
                with serve(data, url) as server:
                    feedback.shop(server.port, self.focal_ids(feedback.TRAINING_LISTS), self.random)
                return cost_of(EVENRANK, "train", "--data", data, redis_url=url)

        return self._once(f"evenrank-trained-{store.lower()}", train)

    @contextmanager
    def scratch(self, source: Path | None = None) -> Iterator[Path]:
        """A copy of the build, or of `source`, so that no run sees what an earlier one wrote."""
        with TemporaryDirectory(dir=self.folder, prefix="scratch-") as folder:
            yield _copy(source or self.built()[0], Path(folder, "data"))

    @contextmanager
    def evenrank(self, trained_on: StoreName | None = None) -> Iterator[Server]:
        with (
            self.scratch(self.trained(trained_on)[0] if trained_on else None) as data,
            store_in(data, trained_on or "SQLite") as url,
            serve(data, url) as server,
        ):
            if trained_on and not server.readiness()["model"]:
                raise RuntimeError("`evenrank train` published no model")
            yield server

    def peer(self) -> AbstractContextManager[Server]:
        return serving([*PEER, "serve", self.peer_built()[0]])

    @cached_property
    def table(self) -> pl.DataFrame:
        return pl.read_parquet(self.catalog()[0], columns=["id", "skin_tone", "brand", "price", "embedding"])

    def focal_ids(self, count: int) -> list[str]:
        return self.table["id"].gather(self.random.integers(self.items, size=count)).to_list()

    def new_vectors(self, count: int) -> NDArray[np.float32]:
        """Unit vectors like the catalog's, but not in it."""
        near = self.table["embedding"].gather(self.random.integers(self.items, size=count)).to_numpy()
        vectors = near + self.random.normal(0, 0.2 / np.sqrt(self.dim), near.shape)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.float32)

    def embeddings(self, count: int) -> list[Any]:
        """As a client would write them, to float32's precision."""
        return list(self.new_vectors(count).astype(np.float64).round(7).tolist())


def serve(data: Path, redis_url: str = "") -> AbstractContextManager[Server]:
    return serving([EVENRANK, "serve", "--data", data], redis_url=redis_url)


def store_in(data: Path, store: StoreName) -> AbstractContextManager[str]:
    return redis_in(data / "redis") if store == "Redis" else nullcontext("")


def _copy(source: Path, target: Path) -> Path:
    """Snapshots never change, so they are linked."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("snapshots"))
    shutil.copytree(source / "snapshots", target / "snapshots", copy_function=os.link)
    return target
