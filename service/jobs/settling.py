"""The rules of a build that hold on every back end: a file that is cut short, live changes, the settings."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from retrieval.catalog import Item
from retrieval.changes import WHOLE, Change, outcome
from retrieval.data_folder import Release
from retrieval.errors import InputError
from retrieval.search import Retriever
from service.engine import Engine
from service.settings import Settings
from service.stores import journals


@dataclass
class Built:
    release: Release
    dimensions: int
    group_counts: list[int]
    attributes: list[str]
    live: dict[str, int]  # what became of the live changes: items, by a phrase that says so
    resumed: int = 0  # items that an interrupted build had loaded


def refuse_if_cut_short(lost: float) -> None:
    if lost > 0.5:
        raise InputError(
            f"this file would remove {lost:.0%} of the published items, so it may be cut short; "
            "if that is what you mean, add --force"
        )


def refuse_if_unfit(retriever: Retriever, settings: Settings) -> None:
    """A catalog that workers with these settings would refuse is not published. It has its live changes by now."""
    Engine(retriever, settings)


@dataclass
class Settled:
    release: Release
    changes: list[Change]  # those that go on top of the file
    live: dict[str, int]  # as in Built


def settle(
    changes: list[Change],
    retriever: Retriever,
    file_item: Callable[[str], Item | None],
    release: Release,
    prefer_file: bool,
) -> Settled:
    """Which of the pending changes outlast a new file, and what that means for the items."""
    overruled: set[str] = set()
    if prefer_file and changes:
        release = replace(release, replaced=max(release.replaced, changes[-1].sequence))
        overruled = {change.item_id for change in changes if not journals.outlasts_files(change)}
        changes = list(filter(journals.outlasts_files, changes))
    try:
        after = outcome(changes, file_item, retriever.tones, retriever.dimensions)
    except InputError as error:
        if not prefer_file:
            raise InputError(
                f"a live change does not fit this file: {error}; add --prefer-file to let the file win"
            ) from None
        unfit = "lose their live changes to the file, or keep a tone label that does not fit it"
        return Settled(release, changes, {unfit: len(overruled)})
    deleted = {change.item_id for change in changes if change.field == WHOLE and change.value is None}
    in_file = {item_id for item_id in after if file_item(item_id)}
    present = {item_id for item_id, item in after.items() if item}
    gone = set(after) - in_file - present - deleted
    unfiled = {item_id for item_id in overruled - deleted if not file_item(item_id)}
    fates = {
        "keep their live changes on top of the file's rows": present & in_file,
        "were added live, and stay": present - in_file,
        "are in the file, but were deleted live and stay deleted": in_file - present,
        "lose their live changes to the file": overruled - unfiled,
        "were added or changed live, but are not in the file and so are gone": gone | unfiled,
    }
    return Settled(release, changes, {phrase: len(items) for phrase, items in fates.items() if items})
