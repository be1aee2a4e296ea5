"""The steps of a build that are the same on every back end: read the file, compare it with the previous one,
work out what becomes of the live changes (by the rule in `catalog.precedence`), and publish."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from evenrank.catalog.attributes import KnownAttributes, attributes_in, new_attributes
from evenrank.catalog.changes import TONE, WHOLE, Change, changed_items, declare, declared
from evenrank.catalog.data_folder import Release
from evenrank.catalog.digest import Digest
from evenrank.catalog.items import ItemBatch
from evenrank.catalog.keys import keys_of
from evenrank.catalog.precedence import Difference, Replaced, never_replaced, replaceable, replacements
from evenrank.catalog.protocol import Catalog
from evenrank.catalog.reading import CatalogFile
from evenrank.catalog.table import Item, batch_of, items_of
from evenrank.catalog.tones import Tones
from evenrank.engine.live_changes import standing_changes
from evenrank.engine.settings import Settings
from evenrank.errors import InputError, Unavailable
from evenrank.jobs import build_checks
from evenrank.storage.build_history import BuildHistory
from evenrank.storage.contract import Store
from evenrank.storage.journals import changes_after, write_changes

NO_RELEASE = Release("", 0)


@dataclass(frozen=True)
class BuildOptions:
    as_of: float  # when the file was exported
    force: bool = False
    prefer_file: bool = False


@dataclass
class Built:
    release: Release
    dimensions: int
    group_counts: list[int]
    attributes: list[str]
    live: dict[str, int]  # what became of the live changes: items, by a phrase that says so
    resumed: int = 0  # items that an interrupted build had loaded


@dataclass
class PublishedItems:
    """The published catalog, which stands in for the previous file where the store has no digest of that."""

    tones: Tones
    batches: Iterable[ItemBatch]
    attributes: KnownAttributes
    changed_through: float  # live changes up to this sequence number are part of its items


@dataclass
class _PreviousFile:
    digest: Digest
    unknown: dict[str, set[str]] = field(default_factory=dict)  # by item, fields that live changes overwrote


@dataclass
class Reconciled:
    build: str
    parent: str
    replaced: Replaced
    changes: list[Change]  # those that go on top of the file
    through: int  # the sequence number of the last change that was looked at
    lost_attributes: set[str]  # the previous file had them
    live: dict[str, int]  # as in Built
    time: float


class Reconciler:
    def __init__(
        self,
        source: CatalogFile,
        store: Store,
        options: BuildOptions,
        published: Callable[[Release], PublishedItems | None],
    ) -> None:
        self._source, self._store, self._options, self._published = source, store, options, published
        self._history = BuildHistory(store)
        # Read before the file, so that whatever --as-of says, no change made while the build runs is replaced.
        self._changes = list(changes_after(store, 0))
        self._digest, self._rows, self._dimensions = Digest(), dict[str, Item](), 0

    def batches(self) -> Iterator[ItemBatch]:
        """The file's items. On the way it is digested, and the rows of items with live changes are kept."""
        self._digest, self._rows = Digest(), {}
        changed = {change.item_id for change in self._changes}
        for batch in self._source.batches():
            self._digest.add(batch, self._source.tones)
            self._dimensions = batch.vectors.shape[1]
            for item in items_of(batch) if not changed.isdisjoint(batch.ids) else ():
                if item.id in changed:
                    self._rows[item.id] = item._replace(vector=item.vector.copy())  # lets the batch go
            yield batch

    def refuse_if_damaged(self, last: Release) -> None:
        """Call this after `batches` has run out."""
        if self._options.force or not (previous := self._previous(self._history.in_force(last), last)):
            return
        deleted = keys_of(change.item_id for change in self._changes if change.is_deletion)
        before = np.setdiff1d(previous.digest.item_keys(), deleted, assume_unique=True)
        if len(before):
            build_checks.refuse_if_cut_short(1 - np.isin(before, self._digest.item_keys()).mean())
        has_column = self._source.columns["skin_tone"] is not None
        build_checks.refuse_if_tones_lost(previous.digest.labelled, self._digest.labelled, has_column)

    def reconcile(self, last: Release) -> Reconciled:
        """Decides which live changes the file replaces. Nothing that is served changes yet."""
        self._history.adopt(last)
        parent, now = self._history.in_force(last), time.time()
        previous, replaced = self._previous(parent, last), self._history.replaced(parent, last)
        older = replaceable(standing_changes(self._changes, replaced), self._options.as_of)
        differences = self._differences({change.item_id for change in older}, previous)
        new = replacements(older, differences, self._rows)
        build = self._history.next_id(parent, self._digest, new)
        for one in new:
            one.at = now
        replaced.add(new)
        live = self._count_outcomes(
            list(standing_changes(self._changes, replaced)), {one.item_id for one in new}
        )

        had = previous.digest.attributes if previous else {}
        self._keep_known(had)
        changes = [
            *self._changes,
            *changes_after(self._store, self._changes[-1].sequence if self._changes else 0),
        ]
        return Reconciled(
            build,
            parent,
            replaced,
            list(standing_changes(changes, replaced)),
            changes[-1].sequence if changes else 0,
            set() if self._options.force else had.keys() - self._digest.attributes.keys(),
            live,
            now,
        )

    def publish(
        self, reconciled: Reconciled, catalog: Catalog, settings: Settings, switch: Callable[[], None]
    ) -> None:
        """`catalog` is the new one, with the reconciled changes applied. `switch` makes it the one served.

        `BuildHistory` explains why a crash between any two of these steps loses nothing.
        """
        build_checks.refuse_if_unfit(catalog, settings, reconciled.lost_attributes)
        self._history.save(reconciled.build, reconciled.parent, self._digest, reconciled.replaced)
        switch()
        with suppress(Unavailable):  # the build counts without this, and the next one makes up for it
            self._history.commit(reconciled.build)

    def _previous(self, build: str, last: Release) -> _PreviousFile | None:
        if build:
            return _PreviousFile(self._history.digest(build))
        if not (published := self._published(last)):
            return None
        unknown = defaultdict[str, set[str]](set)
        for change in standing_changes(self._changes, self._history.replaced(build, last)):
            if change.sequence <= published.changed_through:
                unknown[change.item_id].add(change.field)
        digest = Digest()
        for batch in published.batches:
            items = [
                item._replace(group=published.tones.unlabelled) if TONE in fields else item
                for item in items_of(batch)
                if WHOLE not in (fields := unknown.get(item.id, set()))
            ]
            if items:
                digest.add(batch_of(items), published.tones)
        digest.attributes = published.attributes
        return _PreviousFile(digest, unknown)

    def _differences(self, item_ids: set[str], previous: _PreviousFile | None) -> dict[str, Difference]:
        """A field whose previous value is not known counts as unchanged, so that no change is lost on a guess."""
        if self._options.prefer_file or previous is None:
            return dict.fromkeys(item_ids, Difference(everything=self._options.prefer_file))
        before, after = previous.digest.rows(item_ids), self._digest.rows(item_ids)

        def difference(item_id: str) -> Difference:
            unknown = previous.unknown.get(item_id, set())
            if item_id not in after or WHOLE in unknown:
                return Difference(everything=item_id in before)
            differing = before.get(item_id, {}).items() ^ after[item_id].items()
            return Difference(frozenset(name for name, _ in differing) - unknown)

        return {item_id: difference(item_id) for item_id in item_ids}

    def _keep_known(self, had: KnownAttributes) -> None:
        """Declare the attributes that the previous file or a live change had, and this file lacks."""
        live = attributes_in(change.attributes for change in self._changes)
        vanishing = new_attributes(had | new_attributes(live, had), self._digest.attributes)
        already = set(declared(self._changes))
        if new := {name: numeric for name, numeric in vanishing.items() if (name, numeric) not in already}:
            write_changes(self._store, declare(new))

    def _count_outcomes(self, changes: list[Change], replaced_ids: set[str]) -> dict[str, int]:
        """Counts the items by what becomes of their live changes. Refuses a file that those do not fit."""
        unfit: set[str] = set()

        def skip_change(change: Change, error: InputError) -> None:
            if not self._options.prefer_file:
                raise InputError(
                    f"a live change does not fit this file: {error}; add --prefer-file to let the file win"
                )
            unfit.add(change.item_id)

        rows = self._rows
        after = changed_items(
            changes, rows.get, self._source.tones, self._dimensions, {}, on_error=skip_change
        )
        present = {item_id: item for item_id, item in after.items() if item}
        deleted = {change.item_id for change in changes if change.is_deletion}
        edited = {change.item_id for change in changes if not never_replaced(change)}
        labelled = {
            item_id
            for item_id in {change.item_id for change in changes if change.field == TONE and change.value}
            if item_id in present and item_id in rows and _overrides_tone(present[item_id], rows[item_id])
        }
        absent = (replaced_ids | after.keys()) - present.keys() - rows.keys() - deleted
        outcomes = {
            "have live changes replaced by the file": (replaced_ids & rows.keys()) - deleted,
            "keep live changes on top of the file's rows": edited & present.keys() & rows.keys(),
            "keep a tone label in place of the file's tone": labelled,
            "are in the file, but were deleted live and stay deleted": deleted & rows.keys(),
            "were added live, and stay": present.keys() - rows.keys(),
            "were added or changed live, but are not in the file and so are gone": absent,
            "have a label or a newer change that does not fit the file, and is passed over": unfit,
        }
        return {phrase: len(items) for phrase, items in outcomes.items() if items}


def _overrides_tone(item: Item, row: Item) -> bool:
    return item.label is not None and (item.group != row.group or row.label is None)
