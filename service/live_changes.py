"""Puts the store's live changes on top of a published catalog."""

from collections.abc import Sequence
from itertools import islice

import structlog

from retrieval.changes import Change
from retrieval.data_folder import DataFolder, Release
from retrieval.errors import InputError
from retrieval.local import LocalRetriever
from retrieval.search import Retriever
from retrieval.snapshot import load_snapshot
from service.stores import journals
from service.stores.base import Store

log = structlog.get_logger()


def apply_changes(retriever: Retriever, changes: Sequence[Change]) -> None:
    """A change made for another catalog, say of other dimensions, stays in the store but is passed over."""
    try:
        retriever.apply(changes)
    except InputError:
        for change in changes:
            try:
                retriever.apply([change])
            except InputError as error:
                retriever.applied = change.sequence
                log.error("live_change_passed_over", cause=str(error))


def open_retriever(folder: DataFolder, release: Release, store: Store) -> LocalRetriever:
    retriever = LocalRetriever(load_snapshot(folder.folder_of(release)), release.folded)
    pending = journals.pending_changes(store, release)
    while changes := list(islice(pending, journals.CHANGES_AT_ONCE)):
        apply_changes(retriever, changes)
    retriever.applied = max(retriever.applied, release.replaced)
    return retriever
