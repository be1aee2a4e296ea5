"""The data folder: its snapshots, and the one file that says which of them is published."""

import fcntl
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from filelock import FileLock

from evenrank.catalog.files import sync, write_durably
from evenrank.errors import InputError

FORMAT = 2
KEPT_BUILDS = 3  # the published one, and two to roll back to


class Release(msgspec.Struct, frozen=True):
    snapshot: str
    items: int  # in the user's file
    replaced: int = (
        0  # only by release 0.1.0: live changes up to this sequence number were replaced by a file
    )
    folded: int = 0  # live changes up to this sequence number are in the snapshot already
    build: str = ""  # its id in the store, which knows the live changes that it replaced
    built: float = 0.0  # Unix time
    folded_under: str = ""  # the build that was in force when live changes were folded in


class _Published(msgspec.Struct):
    format: int
    releases: list[Release] = []  # one for each build, the newest last; a fold replaces the last


class DataFolder:
    def __init__(self, path: Path) -> None:
        if path.is_file():
            raise InputError(
                f"{path} is a file; name the folder that `evenrank build FILE --data FOLDER` makes"
            )
        self.path = path
        self._published = path / "published.json"
        self._snapshots = path / "snapshots"

    def releases(self) -> list[Release]:
        try:
            published = msgspec.json.decode(self._published.read_bytes(), type=_Published)
        except FileNotFoundError:
            return []
        except ValueError:
            raise InputError(
                f"{self._published} is damaged; delete it and run `evenrank build` again"
            ) from None
        if published.format > FORMAT:
            raise InputError(f"{self._published} has format {published.format}; upgrade evenrank to read it")
        return published.releases

    def current(self) -> Release:
        if releases := self.releases():
            return releases[-1]
        raise InputError(f"{self.path} holds no catalog; run `evenrank build FILE --data {self.path}` first")

    def folder_of(self, release: Release) -> Path:
        return self._snapshots / release.snapshot

    def lock(self, job: str = "publish") -> FileLock:
        return FileLock(self.path / f"{job}.lock")

    @contextmanager
    def in_use(self, alone: bool = False) -> Iterator[None]:
        """Services share the folder. Moving its store needs it alone, or later writes would be left behind."""
        with (self.path / "serving.lock").open("a") as file:
            try:
                fcntl.flock(file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
            except BlockingIOError:
                if alone:
                    raise InputError(f"{self.path} is being served; stop the service first") from None
                raise InputError(f"{self.path} is being migrated; wait for that") from None
            yield

    @contextmanager
    def draft(self, job: str) -> Iterator[Path]:
        """A folder for a new snapshot, which is removed unless it is published. The caller holds the job's lock."""
        drafts = self.path / f"{job}.draft"
        shutil.rmtree(drafts, ignore_errors=True)  # what a killed run left
        folder = drafts / new_catalog_name()
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(drafts, ignore_errors=True)

    def publish(self, releases: list[Release], draft: Path | None = None) -> None:
        """Switch by one rename. The caller holds the lock."""
        releases = releases[-KEPT_BUILDS:]
        if draft:
            self._snapshots.mkdir(exist_ok=True)
            sync(draft.rename(self._snapshots / draft.name))
            sync(self._snapshots)
        write_durably(self._published, msgspec.json.encode(_Published(FORMAT, releases)))
        # A worker that still maps a removed snapshot keeps its pages until it lets go.
        for folder in set(self._snapshots.iterdir()) - set(map(self.folder_of, releases)):
            shutil.rmtree(folder, ignore_errors=True)


def new_catalog_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"
