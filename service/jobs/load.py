"""Builds the catalog in Redis: loads it beside the published one, then switches in one step."""

from collections.abc import Callable, Iterable
from typing import Protocol

from msgspec.structs import replace

from retrieval.catalog import Item
from retrieval.cluster.layout import Manifest
from retrieval.cluster.loading import load
from retrieval.cluster.registry import JOB_TIMEOUT, Registry
from retrieval.cluster.retriever import ClusterRetriever
from retrieval.data_folder import Release
from retrieval.errors import InputError, Unavailable
from retrieval.items import ItemBatch
from retrieval.keys import ABSENT
from retrieval.tones import Tones
from service.jobs.settling import Built, refuse_if_cut_short, refuse_if_unfit, settle
from service.settings import Settings
from service.stores import journals
from service.stores.redis_server import ServerStore

SAMPLE = 10_000  # of the published items, to tell how many the file lacks


class Source(Protocol):
    tones: Tones
    rows: int | None

    @property
    def batches(self) -> Callable[[], Iterable[ItemBatch]]: ...


def load_catalog(
    source: Source,
    store: ServerStore,
    settings: Settings,
    force: bool,
    prefer_file: bool,
    partitions: int | None,
) -> Built:
    registry = Registry(store.nodes)
    with registry.lock():
        try:
            return _load_and_publish(source, store, registry, settings, force, prefer_file, partitions)
        except Unavailable as error:
            raise Unavailable(f"{error}; run the same command again to go on from where it stopped") from None


def _load_and_publish(
    source: Source,
    store: ServerStore,
    registry: Registry,
    settings: Settings,
    force: bool,
    prefer_file: bool,
    partitions: int | None,
) -> Built:
    published = registry.read()
    last = published.catalogs[-1] if published.catalogs else None
    if published.draft and published.draft.prefer_file not in (None, prefer_file):
        registry.drop_draft()  # it has live changes on top, by the other rule
    loaded = load(registry, source.tones, source.batches, source.rows, partitions)
    layout, geometry = loaded.draft.layout, loaded.geometry
    release = Release(layout.name, int(geometry.counts.sum()), last.release.replaced if last else 0)
    directions = geometry.tone_directions().tolist()
    manifest = Manifest(layout, release, geometry.sums.shape[1], geometry.random_cosine(), directions)
    retriever = ClusterRetriever(store.nodes, manifest, JOB_TIMEOUT, strict=True)
    if last and not force:
        refuse_if_cut_short(_share_lost(store, last, retriever))

    changes = list(journals.pending_changes(store, release))
    changed = list({change.item_id for change in changes})
    in_file: dict[str, Item] = {}
    for start in range(0, len(changed), SAMPLE):
        in_file |= retriever.items(changed[start : start + SAMPLE])
    settled = settle(changes, retriever, in_file.get, release, prefer_file)
    release, live = settled.release, settled.live
    registry.update(draft=replace(loaded.draft, prefer_file=prefer_file))
    retriever.apply(settled.changes, through=release.replaced)
    refuse_if_unfit(retriever, settings)
    registry.publish(replace(manifest, release=release))
    counts = geometry.counts.tolist()
    return Built(release, manifest.dimensions, counts, list(loaded.kinds), live, loaded.resumed)


def _share_lost(store: ServerStore, last: Manifest, new: ClusterRetriever) -> float:
    states = store.nodes.read([part.get([]) for part in last.layout.partitions()])
    if [None] in states:  # what is published is damaged, and needs replacing
        return 0.0
    keys = ClusterRetriever(store.nodes, last, JOB_TIMEOUT, strict=True).sample(SAMPLE, last.release.items)
    return float((new.gather(keys)[1] == ABSENT).mean()) if len(keys) else 0.0


def roll_back_catalog(store: ServerStore) -> Release:
    registry = Registry(store.nodes)
    registry.current()
    with registry.lock():
        *earlier, _ = registry.read().catalogs
        if not earlier:
            raise InputError("Redis holds no earlier build to roll back to")
        retriever = ClusterRetriever(store.nodes, earlier[-1], JOB_TIMEOUT, strict=True)
        retriever.apply(journals.changes_after(store, retriever.applied))
        registry.withdraw()
    return earlier[-1].release
