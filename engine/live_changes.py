"""Puts the store's live changes on top of a published catalog."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched

from evenrank.catalog.attributes import KnownAttributes, new_attributes
from evenrank.catalog.changes import CLEARED, TONE, Change, declare
from evenrank.catalog.data_folder import DataFolder, Release
from evenrank.catalog.digest import Digest
from evenrank.catalog.local import LocalCatalog
from evenrank.catalog.precedence import Replaced, surviving
from evenrank.catalog.protocol import Catalog
from evenrank.catalog.snapshot import load_snapshot
from evenrank.errors import InputError, NotNumeric, Unavailable
from evenrank.logs import get_logger
from evenrank.storage import journals
from evenrank.storage.build_history import NO_BUILD, BuildHistory
from evenrank.storage.contract import Store

log = get_logger(__name__)


def apply_changes(catalog: Catalog, changes: Sequence[Change]) -> None:
    """Skips a change that does not fit this catalog, such as a vector of another length. It stays in the store."""
    try:
        catalog.apply(changes)
    except InputError:
        for change in changes:
            try:
                catalog.apply([change])
            except InputError as error:
                catalog.applied = change.sequence
                log.error("live_change_passed_over", cause=str(error))


def known_attributes(catalog: Catalog) -> KnownAttributes:
    def is_numeric(name: str) -> bool:
        try:
            catalog.check_attribute(name, numeric=True)
        except NotNumeric:
            return False
        return True

    return {name: is_numeric(name) for name in catalog.attribute_names}


def standing_changes(changes: Iterable[Change], replaced: Replaced) -> Iterator[Change]:
    """The changes that apply to a new file. Where release 0.1.0 cleared a label, the file's tone now shows."""
    for change in surviving(changes, replaced):
        yield change._replace(value=CLEARED) if change.field == TONE and change.value is None else change


class PendingChanges:
    """The changes that go on top of a release's snapshot, in order."""

    def __init__(self, store: Store, release: Release) -> None:
        self._store, self._release, self._history = store, release, BuildHistory(store)
        self.build = self._history.in_force(release)
        # A fold chose its changes under one build. Under any other, all changes must be applied again.
        self.through = release.folded if release.folded_under == self.build else 0

    def __iter__(self) -> Iterator[Change]:
        release = self._release
        replaced = self._history.replaced(self.build, release)
        if self.build != release.build and not self.through:
            # The snapshot is older than a file that replaced changes, so that file's values take their place.
            yield from (
                Change(one.item_id, one.field, one.value) for one in replaced if one.at > release.built
            )
        yield from (surviving if release.build == NO_BUILD else standing_changes)(self._journal(), replaced)
        self.through = max(self.through, replaced.everything_through)

    def _journal(self) -> Iterator[Change]:
        for change in journals.changes_after(self._store, self.through):
            self.through = change.sequence
            yield change


def unrecorded_file(folder: DataFolder, release: Release, store: Store) -> Digest | None:
    """The digest of a snapshot that is the only record of its file, before live changes are written into it."""
    if release.folded or BuildHistory(store).in_force(release) != NO_BUILD:
        return None
    table = load_snapshot(folder.folder_of(release)).table
    return Digest.of(table.batches(), table.tones)


def open_catalog(folder: DataFolder, release: Release, store: Store) -> LocalCatalog:
    return open_with(PendingChanges(store, release), folder, release, store)


def open_with(pending: PendingChanges, folder: DataFolder, release: Release, store: Store) -> LocalCatalog:
    catalog = LocalCatalog(load_snapshot(folder.folder_of(release)))
    table = catalog.table
    if table.file_tones is None and not release.folded:
        table.file_tones = {}
    in_snapshot = table.known_attributes()
    # Renumbered, because a catalog needs rising sequence numbers, and values from a later file have none.
    numbered = (change._replace(sequence=number) for number, change in enumerate(pending, 1))
    for changes in batched(numbered, journals.CHANGES_AT_ONCE, strict=False):
        apply_changes(catalog, changes)
    catalog.applied = pending.through
    if release.build == NO_BUILD:
        with suppress(Unavailable):  # if this fails, the next start or build does it
            BuildHistory(store).adopt(release)
            if undeclared := new_attributes(table.known_attributes(), in_snapshot):
                journals.write_changes(store, declare(undeclared))
    return catalog
