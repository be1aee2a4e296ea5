"""`python -m loadtest.bench.cluster`: the Redis back end on 3 primaries and 3 replicas, beside bare Redis."""

import json
import os
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import hiredis
import numpy as np
import psutil
import redis
import typer

from loadtest.bench.load import drive, encode
from loadtest.bench.processes import ALL_CORES, EVENRANK, cost_of, on_cores, private_mb, serving
from loadtest.catalog import write_catalog
from retrieval.catalog import Catalog
from retrieval.cluster.layout import GRAPH, Layout, choose_tags
from retrieval.cluster.nodes import Call, Nodes
from retrieval.cluster.records import element_of
from retrieval.cluster.retriever import ClusterRetriever, first_depth
from retrieval.reading import CatalogFile
from service.engine import Engine
from service.opening import opened, use_one_thread
from service.queries import Query
from service.settings import Settings

SCRIPT = Path(__file__).parents[2] / "deploy" / "cluster.sh"
PORT, DIMENSIONS, K = 7200, 128, 20
PIPELINE = 2_000


@contextmanager
def _cluster(folder: Path) -> Iterator[str]:
    def script(action: str) -> None:
        env = os.environ | {"PORT": str(PORT)}
        if (
            done := subprocess.run([SCRIPT, action, folder], env=env, capture_output=True, text=True)
        ).returncode:
            raise RuntimeError(done.stderr)

    try:
        script("start")
        yield f"redis://127.0.0.1:{PORT}"
    finally:
        script("destroy")


class _Bare:
    """Sends bytes that were packed beforehand to every primary at once, and reads the replies."""

    def __init__(self, nodes: Nodes) -> None:
        self._owners = nodes.topology.owners
        self.primaries: dict[int, Any] = {
            port: redis.Redis(host, port, protocol=2, socket_timeout=600, single_connection_client=True)
            for host, port in (shard.primary for shard in nodes.topology.shards)
        }

    def seconds(self, calls: Sequence[Call]) -> float:
        commands = defaultdict(list)
        for slot, command in calls:
            commands[self.primaries[self._owners[slot].primary[1]].connection].append(
                hiredis.pack_command(command)
            )
        packed = {connection: [b"".join(some)] for connection, some in commands.items()}
        started = perf_counter()
        for connection, data in packed.items():
            connection.send_packed_command(data)
        for connection, some in commands.items():
            for _ in some:
                connection.read_response()
        return perf_counter() - started

    def total(self, *fields: str) -> float:
        return float(sum(node.info()[field] for node in self.primaries.values() for field in fields))

    def empty(self) -> None:
        for node in self.primaries.values():
            node.flushall()
            node.wait(1, 600_000)


def _read(file: Path) -> Catalog:
    source = CatalogFile(file)
    catalog = Catalog.empty(source.tones, DIMENSIONS)
    for batch in source.batches():
        catalog.append(batch)
    return catalog


def _bare_load_rate(bare: _Bare, nodes: Nodes, catalog: Catalog) -> float:
    """The same sets and graphs, with no attributes, no whole items, and no wait for the replicas."""
    parts = Layout("bare", catalog.tones, choose_tags(nodes.topology.shards, catalog.rows, None)).partitions()

    def add(row: int) -> Call:
        part = parts[(key := int(catalog.index.keys.array[row])) % len(parts)]
        vector = catalog.vectors.array[row].tobytes()
        return part.slot, (
            "VADD",
            part.sets[catalog.groups.array[row]],
            "FP32",
            vector,
            element_of(key),
            *GRAPH,
        )

    rows = range(catalog.rows)
    return len(rows) / sum(bare.seconds(list(map(add, rows[at : at + PIPELINE]))) for at in rows[::PIPELINE])


def _recall(engine: Engine, catalog: Catalog, focal_rows: list[int]) -> dict[str, float]:
    vectors, groups, names = catalog.vectors.values, catalog.groups.values, (*catalog.tones.names, "none")
    hits = defaultdict(list)
    for row in focal_rows:
        cosines = vectors @ vectors[row]
        cosines[row] = -2
        for group, tone in enumerate(names):
            members = np.flatnonzero(groups == group)
            exact = catalog.ids.texts(members[np.argsort(-cosines[members])[:K]])
            query = Query(item_id=catalog.item(row).id, policy="utility", skin_tones=[tone])
            hits[tone].append(len(set(engine.related(query, 0.0).ids) & set(exact)) / len(exact))
    return {tone: float(np.mean(shares)) for tone, shares in hits.items()}


def _latency(engine: Engine, bare: _Bare, catalog: Catalog, focal_rows: list[int]) -> dict[str, float]:
    """Medians, taken in turns. Each side has its own focal items, so that neither warms the other's cache."""
    retriever = engine.retriever
    assert isinstance(retriever, ClusterRetriever)
    everything = dict.fromkeys(range(catalog.tones.unlabelled + 1), "")
    times = defaultdict(list)

    def timed(name: str, row: int, **options: Any) -> None:
        query, started = Query(item_id=catalog.item(row).id, **options), perf_counter()
        engine.related(query, 0.0)
        times[name].append(perf_counter() - started)

    for own, other in zip(focal_rows[::2], focal_rows[1::2], strict=False):
        timed("request_ms", own)
        searches = retriever.fanout().searches(
            catalog.vectors.array[other].tobytes(), first_depth(K), everything
        )
        times["bare_fanout_ms"].append(bare.seconds(list(searches.values())))
    for row in focal_rows[:15]:
        timed("common_filter_ms", row, filters={"in_stock": True})
        timed(
            "rare_filter_ms", row, filters={"brand": catalog.item(0).attributes["brand"], "price": {"lt": 15}}
        )
    medians = {name: 1000 * float(np.median(seconds)) for name, seconds in times.items()}
    return medians | {"ratio": medians["request_ms"] / medians["bare_fanout_ms"]}


def _served(flags: list[Any], url: str, bare: _Bare, ids: list[str]) -> dict[str, float]:
    """One worker's memory after these requests, and the processor time that they took."""

    def used(process: psutil.Process) -> Any:
        return np.array([sum(process.cpu_times()[:2]), bare.total("used_cpu_user", "used_cpu_sys")])

    command = [EVENRANK, "serve", *flags]
    with serving(command, ALL_CORES, url):  # a worker that has to compile its code holds more memory
        pass
    with serving(command, ALL_CORES, url) as server:
        before = used(server.process)
        requests = [encode("/related-items", {"item_id": item_id}) for item_id in ids]
        load = drive(server.port, requests, connections=1).checked()
        worker, shards = len(ids) / (used(server.process) - before)
        return {
            "resident_mb": server.resident_mb(),
            "private_mb": private_mb(server.process),
            "http_p50_ms": load.milliseconds(50),
            "requests_per_worker_core_second": float(worker),
            "requests_per_redis_core_second": float(shards),
        }


def run(scale: float = 1.0) -> dict[str, Any]:
    """At scale 1, synthetic catalogs of 20,000 and 200,000 items."""
    items, requests = max(2_000, int(200_000 * scale)), max(100, int(2_000 * min(scale, 1)))
    with (
        on_cores(ALL_CORES),
        tempfile.TemporaryDirectory(prefix="evenrank-cluster-") as name,
        _cluster((folder := Path(name)) / "nodes") as url,
        closing(Nodes(url, 60)) as nodes,
    ):
        file, config, bare, served = folder / "catalog.parquet", folder / "redis.toml", _Bare(nodes), []
        config.write_text('retrieval = "redis"')
        flags = ["--data", folder, "--config", config]
        for size in (items // 10, items):
            write_catalog(file, size, DIMENSIONS)
            catalog = _read(file)
            rows = np.random.default_rng(0).integers(0, size, requests)
            bare_rate = _bare_load_rate(bare, nodes, catalog) if size == items else 0.0
            bare.empty()
            empty = bare.total("used_memory")
            build = cost_of(EVENRANK, "build", file, *flags, redis_url=url)
            stored = bare.total("used_memory") - empty
            served.append(
                _served(flags, url, bare, catalog.ids.texts(rows)) | {"build_peak_mb": build.peak_mb}
            )
        with opened(folder, Settings(redis_url=url, retrieval="redis")) as (engine, _):
            recall = _recall(engine, catalog, rows[: requests // 10].tolist())
            latency = _latency(engine, bare, catalog, rows.tolist())
        cost_of(EVENRANK, "build", file, "--data", folder / "faiss")
        # Blocks, as a snapshot's files end in holes.
        snapshot = sum(512 * path.stat().st_blocks for path in (folder / "faiss").glob("snapshots/*/*"))
    rate = items / build.seconds
    return {
        "items": items,
        "recall_at_20": recall,
        "loading": {"items_per_second": rate, "bare_vadd_per_second": bare_rate, "ratio": rate / bare_rate},
        "request": latency,
        "replica_memory_growth": served[1]["resident_mb"] / served[0]["resident_mb"] - 1,
        "bytes_per_item": {"redis": stored / items, "faiss": snapshot / items},
        "a_tenth_of_the_items": served[0],
        "all_items": served[1],
    }


def main(scale: float = 1.0) -> None:
    use_one_thread()
    print(json.dumps(run(scale), indent=2))


if __name__ == "__main__":
    typer.run(main)
