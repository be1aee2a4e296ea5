"""Asks a source for shortlists until they hold enough eligible items of every tone."""

import numpy as np

from evenrank.catalog.filters import Condition, Filter
from evenrank.errors import InputError
from evenrank.ranking.arrays import Flags
from evenrank.retrieval.caps import still_fitting
from evenrank.retrieval.eligibility import Selection, select_candidates
from evenrank.retrieval.search import SPARE, Candidates, Search
from evenrank.retrieval.source import UNRESTRICTED, Restriction, Shortlist, Source

WIDEN_ABOVE = 0.2  # where this share of a shortlist is usable, a wider search is cheaper than a filtered one
WIDEN_BY = 1.25  # a margin on the depth that this share suggests
MOST_SKIPPED = 500  # excluded items that a search allows for at first


def find_candidates(source: Source, search: Search) -> Candidates:
    """Take the source's first shortlist. Where a group is short, widen the search once.

    If that is not enough, search among just the items that pass the filter and fit the caps, ever deeper.
    """
    lookup, depth = source.look_up(search.seeds), search.depth
    may_drop_many = search.filter or search.exclude_same or search.caps or len(search.excluded) >= SPARE
    shortlist = lookup.first(depth, thorough=bool(may_drop_many) or not all(search.groups.tolist()))
    conditions = search.filter
    if search.exclude_same:
        conditions += _unlike_the_seeds(shortlist, search.exclude_same)
    selection = select_candidates(search, conditions, shortlist)

    def searched_again(depth: int, restriction: Restriction) -> Selection:
        shortlist = lookup.deeper(depth, _short_groups(selection, search), restriction, selection.found.keys)
        deeper = select_candidates(search, conditions, shortlist)
        deeper.found.more |= selection.found.more
        return deeper

    if selection.short and selection.usable_share >= WIDEN_ABOVE:
        wider = WIDEN_BY * max(depth) / selection.usable_share + min(len(search.excluded), search.k)
        selection = searched_again(int(wider), UNRESTRICTED)

    search_depth, tried = max(depth) + min(len(search.excluded), MOST_SKIPPED), {UNRESTRICTED}
    while selection.short and not lookup.expired:
        # The pool takes no account of caps, so they narrow the search only once it is complete.
        narrow = search.caps and not selection.pool_is_short and lookup.should_filter_by_caps(search_depth)
        restriction = Restriction(conditions, still_fitting(search, selection.found) if narrow else ())
        if restriction in tried:  # a new restriction finds new items at the same depth
            search_depth *= 2
        tried.add(restriction)
        selection = searched_again(search_depth, restriction)
    selection.found.degraded = lookup.degraded or bool(selection.short)
    return selection.found


def _short_groups(selection: Selection, search: Search) -> Flags:
    return np.array([selection.short >> group & 1 for group in range(len(search.groups))], np.bool_)


def _unlike_the_seeds(shortlist: Shortlist, names: tuple[str, ...]) -> Filter:
    """Conditions that rule out whatever shares one of those attributes with a seed."""
    if not len(shortlist.seed_rows):
        raise InputError("exclude_same needs a focal item; send item_id instead of embedding")
    return tuple(
        Condition(name, none_of=shortlist.table.attribute(name).packed_keys(row))
        for name in names
        for row in shortlist.seed_rows.tolist()
    )
