"""What the store knows of the last builds: each one's file, as a digest, and the live changes replaced so far.

A catalog is published in a data folder or a registry, so that and the store cannot change in one step. A build is
therefore saved first, where nobody reads it; then published; and then made the store's latest. A release whose
build follows the store's latest directly is treated as the latest, so a crash between any two steps loses nothing.
"""

import time
from collections.abc import Iterable
from itertools import batched

import msgspec
from xxhash import xxh3_64_hexdigest

from evenrank.catalog.attributes import KnownAttributes, new_attributes
from evenrank.catalog.changes import declare
from evenrank.catalog.data_folder import KEPT_BUILDS, Release
from evenrank.catalog.digest import Digest
from evenrank.catalog.precedence import Replaced, Replacement
from evenrank.errors import InputError
from evenrank.storage.contract import Store, read_all
from evenrank.storage.journals import write_changes

NO_BUILD = ""  # before the first build, and for one by release 0.1.0
UNPUBLISHED_SECONDS = 3600  # how long a saved build is kept for another replica, which may yet publish it
_PUBLISHED, _BUILDS = "published", "builds"  # topics
_LATEST, _EVERYTHING_THROUGH = "latest", "everything_through"  # keys of the first
_DIGEST, _REPLACED = "digest", "replaced"  # a build's own topics
_REPLACEMENTS_A_PART = 500


class Build(msgspec.Struct, frozen=True):
    id: str  # the same on every replica that builds the same file at the same point
    parent: str
    saved: float
    file: str  # the digest's checksum
    labelled: int
    attributes: KnownAttributes
    parts: dict[str, int]  # how many entries each of its own topics has


class BuildHistory:
    def __init__(self, store: Store) -> None:
        self._store = store

    def in_force(self, release: Release) -> str:
        """The id of the build whose replacements hold for this release."""
        latest = str(self._published().get(_LATEST, NO_BUILD))
        if release.build == latest:
            return latest
        own = self._builds().get(release.build)
        return own.id if own and own.parent == latest else latest

    def replaced(self, build_id: str, release: Release) -> Replaced:
        stored = int(self._published().get(_EVERYTHING_THROUGH, 0))
        replaced = Replaced(everything_through=max(stored, release.replaced))
        for part in self._parts(build_id, _REPLACED) if build_id else ():
            replaced.add(msgspec.msgpack.decode(part, type=list[Replacement]))
        return replaced

    def digest(self, build_id: str) -> Digest:
        parts, build = self._parts(build_id, _DIGEST), self._builds()[build_id]
        return Digest(parts, build.labelled, build.attributes)

    def adopt(self, release: Release) -> None:
        """Take over what release 0.1.0 noted beside the catalog, and not in the store."""
        if release.replaced and release.replaced > int(self._published().get(_EVERYTHING_THROUGH, 0)):
            self._set(_EVERYTHING_THROUGH, release.replaced)

    def next_id(self, parent: str, digest: Digest, new: list[Replacement]) -> str:
        """The same file again, if it replaces nothing, is the same build."""
        file = digest.checksum()
        if parent and not new and self._builds()[parent].file == file:
            return parent
        return xxh3_64_hexdigest(msgspec.msgpack.encode((parent, file, new)))

    def save(self, build_id: str, parent: str, digest: Digest, replaced: Replaced) -> None:
        """Call this before the catalog is published."""
        if build_id == parent:
            return
        self._make_latest(parent)  # its own run may have been killed before it could
        batches = batched(replaced, _REPLACEMENTS_A_PART, strict=False)
        parts = {_DIGEST: digest.parts, _REPLACED: list(map(msgspec.msgpack.encode, batches))}
        counts = {kind: len(bodies) for kind, bodies in parts.items()}
        build = Build(
            build_id, parent, time.time(), digest.checksum(), digest.labelled, digest.attributes, counts
        )
        self._store.append(_BUILDS, [(build_id, msgspec.json.encode(build))])
        for kind, bodies in parts.items():
            for number, body in enumerate(bodies):
                self._store.append(_topic(build_id, kind), [(str(number), body)])

    def save_first(self, digest: Digest) -> str:
        """Records a published file that was built by release 0.1.0, or with another store."""
        self.save(build_id := self.next_id(NO_BUILD, digest, []), NO_BUILD, digest, Replaced())
        return build_id

    def commit(self, build_id: str) -> None:
        """Call this after the catalog is published. Deletes the builds that no rollback can reach."""
        self._make_latest(build_id)
        builds, ancestry = self._builds(), []
        while build_id in builds:
            ancestry.append(builds.pop(build_id))
            build_id = ancestry[-1].parent
        abandoned = [build for build in builds.values() if build.saved < time.time() - UNPUBLISHED_SECONDS]
        self._delete([*ancestry[KEPT_BUILDS:], *abandoned])

    def undo_last(self, releases: list[Release], place: str) -> list[Release]:
        """The releases that remain, for the caller to publish. Until it does, the last is served unchanged."""
        if len(releases) < 2:
            raise InputError(f"{place} holds no earlier build to roll back to")
        self._undo(releases[-1], releases[-2])
        return releases[:-1]

    def _undo(self, undone: Release, earlier: Release) -> None:
        if self.in_force(undone) != undone.build:  # another replica has moved on, or rolled back already
            return
        if undone.replaced > earlier.replaced:
            self._set(_EVERYTHING_THROUGH, earlier.replaced)
        if undone.build in (NO_BUILD, earlier.build):
            return
        builds = self._builds()
        build = builds[undone.build]
        parent = builds.get(build.parent)
        if parent or build.parent == NO_BUILD:
            if vanishing := new_attributes(build.attributes, parent.attributes if parent else {}):
                write_changes(self._store, declare(vanishing))
            self._make_latest(build.parent)

    def _published(self) -> dict[str, str | int]:
        return {entry.key: msgspec.json.decode(entry.body) for entry in self._store.read(_PUBLISHED)}

    def _set(self, key: str, value: str | int) -> None:
        self._store.append(_PUBLISHED, [(key, msgspec.json.encode(value))])

    def _make_latest(self, build_id: str) -> None:
        if self._published().get(_LATEST, NO_BUILD) != build_id:
            self._set(_LATEST, build_id)

    def _builds(self) -> dict[str, Build]:
        bodies = {entry.key: entry.body for entry in read_all(self._store, _BUILDS)}
        return {key: msgspec.json.decode(body, type=Build) for key, body in bodies.items() if body}

    def _parts(self, build_id: str, kind: str) -> list[bytes]:
        entries = read_all(self._store, _topic(build_id, kind), at_once=4)
        parts = {int(entry.key): entry.body for entry in entries if entry.body}
        build = self._builds().get(build_id)
        if build is None or len(parts) != build.parts[kind]:
            raise InputError(
                "the store has lost a part of its record of the last build, so it cannot tell which live "
                "changes still hold; restore the store from a backup"
            )
        return [parts[number] for number in sorted(parts)]

    def _delete(self, builds: Iterable[Build]) -> None:
        """A journal has no deletion, so the entries are emptied and then squashed into one."""
        for build in builds:
            for kind, count in build.parts.items():
                if count:
                    topic = _topic(build.id, kind)
                    self._store.append(topic, [(str(number), b"") for number in range(count)])
                    *_, last = read_all(self._store, topic)
                    self._store.squash(topic, last.sequence, b"")
            self._store.append(_BUILDS, [(build.id, b"")])


def _topic(build_id: str, kind: str) -> str:
    return f"build/{build_id}/{kind}"
