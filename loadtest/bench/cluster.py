"""The Redis back end on 3 primaries and 3 replicas, beside bare Redis."""

import os
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import hiredis
import numpy as np
import psutil
import redis

from evenrank.catalog.reading import CatalogFile
from evenrank.catalog.table import ItemTable
from evenrank.engine.load_engine import opened
from evenrank.engine.pipeline import Engine
from evenrank.engine.queries import Query
from evenrank.engine.settings import Settings
from evenrank.loadtest.bench.load import drive, encode
from evenrank.loadtest.bench.processes import ALL_CORES, EVENRANK, cost_of, on_cores, redis_program, serving
from evenrank.loadtest.bench.report import Report
from evenrank.loadtest.catalog import write_catalog
from evenrank.retrieval.search import SPARE
from evenrank.retrieval.source import Depth
from evenrank.retrieval.vector_sets.catalog import RedisCatalog
from evenrank.retrieval.vector_sets.layout import GRAPH, Layout, choose_tags
from evenrank.retrieval.vector_sets.records import element_of
from evenrank.retrieval.vector_sets.source import with_margin
from evenrank.storage.redis.nodes import Call, Nodes

SCRIPT = Path(__file__).parents[2] / "deploy" / "cluster.sh"
PORT, DIMENSIONS, K = 7200, 128, 20
PIPELINE = 2_000
FILTERED_REQUESTS = 7


@contextmanager
def _cluster(folder: Path) -> Iterator[str]:
    redis_program()

    def script(action: str) -> None:
        env = os.environ | {"PORT": str(PORT)}
        done = subprocess.run([SCRIPT, action, folder], env=env, capture_output=True, text=True)
        if done.returncode:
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
            _, port = self._owners[slot].primary
            commands[self.primaries[port].connection].append(hiredis.pack_command(command))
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


def _generate(file: Path, items: int) -> ItemTable:
    write_catalog(file, items, DIMENSIONS)
    source = CatalogFile(file)
    table = ItemTable.empty(source.tones, DIMENSIONS)
    for batch in source.batches():
        table.append(batch)
    return table


def _bare_load_rate(bare: _Bare, nodes: Nodes, table: ItemTable) -> float:
    """The same sets and graphs, with no attributes, no whole items, and no wait for the replicas."""
    parts = Layout("bare", table.tones, choose_tags(nodes.topology.shards, table.rows, None)).partitions()

    def add(row: int) -> Call:
        part = parts[(key := int(table.index.keys.array[row])) % len(parts)]
        vector, group = table.vectors.array[row].tobytes(), table.groups.array[row]
        return part.slot, ("VADD", part.sets[group], "FP32", vector, element_of(key), *GRAPH)

    rows = range(table.rows)
    return len(rows) / sum(bare.seconds(list(map(add, rows[at : at + PIPELINE]))) for at in rows[::PIPELINE])


def _recall(engine: Engine, table: ItemTable, focal_rows: list[int]) -> dict[str, float]:
    vectors, groups, names = table.vectors.values, table.groups.values, (*table.tones.names, "none")
    hits = defaultdict(list)
    for row in focal_rows:
        cosines = vectors @ vectors[row]
        cosines[row] = -2
        for group, tone in enumerate(names):
            members = np.flatnonzero(groups == group)
            exact = table.ids.texts(members[np.argsort(-cosines[members])[:K]])
            query = Query(item_id=table.item(row).id, policy="utility", skin_tones=[tone])
            hits[tone].append(len(set(engine.related(query, 0.0).ids) & set(exact)) / len(exact))
    return {tone: float(np.mean(shares)) for tone, shares in hits.items()}


def _report_latency(engine: Engine, bare: _Bare, table: ItemTable, rows: list[int], report: Report) -> None:
    """Medians, taken in turns. Each side has its own focal items, so that neither warms the other's cache."""
    catalog = engine.catalog
    assert isinstance(catalog, RedisCatalog)
    everything = dict.fromkeys(range(table.tones.unlabelled + 1), "")

    def request_ms(row: int, **options: Any) -> float:
        query, started = Query(item_id=table.item(row).id, **options), perf_counter()
        engine.related(query, 0.0)
        return 1000 * (perf_counter() - started)

    def bare_ms(row: int) -> float:
        vector = table.vectors.array[row].tobytes()
        searches = catalog.fanout().searches(vector, with_margin(Depth(K, K + SPARE)).overall, everything)
        return 1000 * bare.seconds(list(searches.values()))

    turns = [(request_ms(own), bare_ms(other)) for own, other in zip(rows[::2], rows[1::2], strict=False)]
    ours, theirs = np.median(turns, axis=0).tolist()
    report.ratio("A list from the engine, ms, beside its bare VSIM calls", ours, theirs, at_most=1.5)

    brand = table.item(0).attributes["brand"]
    rare = [{"brand": brand, "price": {"lt": 15 - at / 100}} for at in range(FILTERED_REQUESTS)]
    for name, filters in (
        ("a filter that most items pass", [{"in_stock": True}] * FILTERED_REQUESTS),
        ("a rare filter, the first time", rare),
        ("a rare filter again, for another focal item", rare),
    ):
        times = [request_ms(rows.pop(), filters=rules) for rules in filters]
        report.value(f"With {name}, ms", float(np.median(times)))


class _Served(NamedTuple):
    resident_mb: float
    per_worker_core: float  # requests for each second of processor time
    per_redis_core: float


def _serve(flags: list[Any], url: str, bare: _Bare, ids: list[str]) -> _Served:
    def used(process: psutil.Process) -> Any:
        return np.array([sum(process.cpu_times()[:2]), bare.total("used_cpu_user", "used_cpu_sys")])

    requests = [encode("/related-items", {"item_id": item_id}) for item_id in ids]
    with serving([EVENRANK, "serve", *flags], ALL_CORES, url) as server:
        before = used(server.process)
        drive(server.port, requests, connections=1).checked()
        return _Served(server.resident_mb(), *len(ids) / (used(server.process) - before))


def _snapshot_bytes(file: Path, data: Path) -> int:
    """In blocks, as a snapshot's files end in holes."""
    cost_of(EVENRANK, "build", file, "--data", data)
    return sum(512 * path.stat().st_blocks for path in data.glob("snapshots/*/*"))


def run(scale: float, report: Report) -> None:
    """At scale 1, synthetic catalogs of 20,000 and 200,000 items."""
    items, requests = max(2_000, int(200_000 * scale)), max(100, int(1_000 * min(scale, 1)))
    tenth, random = items // 10, np.random.default_rng(0)
    with (
        on_cores(ALL_CORES),
        tempfile.TemporaryDirectory(prefix="evenrank-cluster-") as name,
        _cluster((folder := Path(name)) / "nodes") as url,
        closing(Nodes(url, 60)) as nodes,
    ):
        file, config, bare = folder / "catalog.parquet", folder / "redis.toml", _Bare(nodes)
        config.write_text('retrieval = "redis"')
        flags, empty = ["--data", folder, "--config", config], bare.total("used_memory")

        ids = _generate(file, tenth).ids.texts(random.integers(tenth, size=requests))
        report.value(
            f"Bytes per item in a snapshot of {tenth:,}", _snapshot_bytes(file, folder / "faiss") / tenth
        )
        cost_of(EVENRANK, "build", file, *flags, redis_url=url)
        _serve(flags, url, bare, ids[:50])  # a worker that has to compile its code holds more memory
        small = _serve(flags, url, bare, ids)
        bare.empty()
        (folder / "store.json").unlink(missing_ok=True)  # it names the store that was just emptied

        table, rows = _generate(file, items), random.integers(items, size=requests)
        bare_rate = _bare_load_rate(bare, nodes, table)
        bare.empty()
        build = cost_of(EVENRANK, "build", file, *flags, redis_url=url)
        report.value("Bytes per item on the primaries", (bare.total("used_memory") - empty) / items)
        loading = f"Loading {items:,} items, items/s, beside bare pipelined VADD"
        report.ratio(loading, items / build.seconds, bare_rate, at_least=0.7)
        report.value("The load's peak memory, MB", build.peak_mb)

        large = _serve(flags, url, bare, table.ids.texts(rows))
        memory = f"A worker's resident MB, beside that at {tenth:,} items"
        report.ratio(memory, large.resident_mb, small.resident_mb, at_most=1.1)
        report.value("Requests/s for a worker's core", large.per_worker_core)
        report.value("Requests/s for a core of Redis", large.per_redis_core)

        with opened(folder, Settings(redis_url=url, retrieval="redis")) as (engine, _):
            for tone, recall in _recall(engine, table, rows[: requests // 10].tolist()).items():
                report.value(f"Recall@20, {tone}", recall, at_least=0.95)
            _report_latency(engine, bare, table, rows.tolist(), report)
