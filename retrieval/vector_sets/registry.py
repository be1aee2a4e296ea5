"""The one key that says which catalog is published, which is being loaded, and which await deletion."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
from msgspec.structs import replace

from evenrank.errors import InputError, Unavailable
from evenrank.retrieval.vector_sets.layout import Layout, Manifest
from evenrank.storage.redis.nodes import Nodes
from evenrank.storage.redis.topology import slot_of

FORMAT = 2
KEPT_BUILDS = 2  # the published one, and one to roll back to: each is a whole copy in memory
LEASE_SECONDS = 5
SWITCH_SECONDS = 2  # how long workers are given to leave a catalog before it is deleted
JOB_TIMEOUT = 60.0  # long enough to sit out a failover
_SLOT, _KEY, _LOCK = slot_of("catalogs"), "evenrank:{catalogs}:published", "evenrank:{catalogs}:lock"
# Sets KEYS[1] to ARGV[2], with any further options, if it holds ARGV[1] or that already.
_SWAP = """
local held = redis.call('GET', KEYS[1]) or ''
if held ~= ARGV[1] and held ~= ARGV[2] then return 0 end
redis.call('SET', KEYS[1], unpack(ARGV, 2))
return 1
"""


class Draft(msgspec.Struct, frozen=True):
    """How far a load has come. The chunk after `stored` may be there in part."""

    layout: Layout
    stored: int = 0  # chunks
    sent: int = 0
    digest: str = ""  # of the items in the chunks sent
    build: str | None = None  # set once live changes have been applied, to the build that selected them


class Published(msgspec.Struct, frozen=True):
    format: int = FORMAT
    catalogs: tuple[Manifest, ...] = ()  # the published one last
    draft: Draft | None = None
    retired: tuple[Layout, ...] = ()


def _decoded(stored: bytes) -> Published:
    fields = msgspec.json.decode(stored or b"{}")
    if (version := fields.get("format", FORMAT)) > FORMAT:
        raise InputError(f"the catalog in Redis has format {version}; upgrade evenrank to read it")
    if (draft := fields.get("draft")) and draft.get("prefer_file") is not None:
        draft["build"] = ""  # release 0.1.0 put live changes on top of it
    return msgspec.convert(fields | {"format": FORMAT}, Published)


class Registry:
    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self._seen = b""

    def read(self) -> Published:
        self._seen = self.nodes.read([(_SLOT, ("GET", _KEY))])[0] or b""
        return _decoded(self._seen)

    def current(self) -> Manifest:
        if catalogs := self.read().catalogs:
            return catalogs[-1]
        raise InputError(
            "Redis holds no catalog; run `evenrank build FILE --data DIR` with these settings first"
        )

    def update(self, **fields: object) -> Published:
        """A compare-and-set, which is refused if anyone else has written since this registry last read or wrote."""
        published = replace(_decoded(self._seen), **fields)
        if not self._swap(_KEY, self._seen, encoded := msgspec.json.encode(published)):
            raise InputError(
                "another build or rollback has changed the catalog meanwhile; run this one again"
            )
        self._seen = encoded
        return published

    def _swap(self, key: str, *arguments: object) -> bool:
        call = _SLOT, ("EVAL", _SWAP, 1, key, *arguments)
        return bool(self.nodes.write([call], JOB_TIMEOUT, repeatable=True)[0])

    def drop_draft(self) -> None:
        if draft := (published := self.read()).draft:
            self.update(draft=None, retired=(*published.retired, draft.layout))
        self.delete_retired()

    def publish(self, manifest: Manifest) -> None:
        published = self.read()
        if not published.draft or published.draft.layout != manifest.layout:
            raise InputError("another build has replaced this one meanwhile; run it again")
        catalogs = (*published.catalogs, manifest)
        old = tuple(manifest.layout for manifest in catalogs[:-KEPT_BUILDS])
        self.update(catalogs=catalogs[-KEPT_BUILDS:], draft=None, retired=published.retired + old)
        with suppress(Unavailable):  # the next build tries again
            self.delete_retired()

    def withdraw(self) -> None:
        """Go back to the catalog before the published one."""
        published = self.read()
        *earlier, undone = published.catalogs
        self.update(catalogs=tuple(earlier), retired=(*published.retired, undone.layout))
        time.sleep(SWITCH_SECONDS)
        with suppress(Unavailable):
            self.delete_retired()

    def delete_retired(self) -> None:
        if retired := self.read().retired:
            parts = [part for layout in retired for part in layout.partitions()]
            calls = [(part.slot, ("UNLINK", key)) for part in parts for key in (part.items, *part.sets)]
            self.nodes.write(calls, JOB_TIMEOUT, repeatable=True)
            self.update(retired=())

    @contextmanager
    def lock(self) -> Iterator[None]:
        """A lease, so that a killed build holds up the next for a few seconds only."""
        token, done = secrets.token_hex(8), threading.Event()
        deadline = time.monotonic() + LEASE_SECONDS + 1

        def hold(milliseconds: int = LEASE_SECONDS * 1000) -> bool:
            return self._swap(_LOCK, "", token, "PX", milliseconds)

        def renew() -> None:
            while not done.wait(LEASE_SECONDS / 5):
                with suppress(Unavailable):
                    hold()
            with suppress(Unavailable):
                hold(1)

        while not hold():
            if time.monotonic() > deadline:
                raise InputError("another build or rollback is running on this Redis; wait for it to end")
            time.sleep(0.1)
        (renewer := threading.Thread(target=renew, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            renewer.join(1)
