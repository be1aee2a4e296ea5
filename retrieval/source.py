"""A candidate source turns a request's seeds into a shortlist for each tone.

It only searches as deep as it is told to. Eligibility, caps and the decision to search again are in `candidates.py`.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from evenrank.catalog.filters import Filter
from evenrank.catalog.keys import Keys, Rows
from evenrank.catalog.table import ItemTable
from evenrank.ranking.arrays import Flags, Floats, Vectors

type Seed = str | Vectors  # an item's id, or a unit vector


class Depth(NamedTuple):
    each: int  # the best of each group
    overall: int  # and the best of all groups together


class Restriction(NamedTuple):
    """What a search may pass over. A source may let more through, as every item is checked again."""

    filter: Filter = ()
    # Under caps: a filter for each group's list, then one for the whole list. An item must pass its own or that one.
    fitting: tuple[Filter, ...] = ()


UNRESTRICTED = Restriction()


class Shortlist(NamedTuple):
    """Distinct items of the catalog, most relevant first, with no seed among them."""

    table: ItemTable  # holds them and the seeds; it need not hold anything else
    seed_rows: Rows
    rows: Rows
    relevance: Floats  # 0 for a random item, and 1 for a typical good match
    scores: dict[str, Floats]  # what else the source knows of each item, by name
    horizons: (
        Floats  # for each group, the most relevance that an item left out can have; -inf if none is left out
    )


class Lookup(Protocol):
    """The searches of one request."""

    @property
    def expired(self) -> bool:
        """Whether there is no time left for another search."""

    @property
    def degraded(self) -> bool:
        """Whether a part of the catalog could not be searched."""

    def first(self, depth: Depth, thorough: bool) -> Shortlist:
        """Every group, by the cheapest way. If `thorough`, include all that this finds, even beyond `depth`."""

    def deeper(self, depth: int, groups: Flags, restriction: Restriction, known: Keys) -> Shortlist:
        """The best `depth` items of each of those groups, and the `known` items from earlier shortlists."""

    def should_filter_by_caps(self, depth: int) -> bool:
        """Whether passing over the items that the caps rule out costs less than searching deeper."""


class Source(Protocol):
    def look_up(self, seeds: Sequence[Seed]) -> Lookup:
        """Raises UnknownItem for a seed that is not in the catalog."""

    def warm_up(self) -> None:
        """Compile the code that few requests need, so that none waits for it."""
