"""From utilities to a list. The earlier rule wins: caps, unlabelled items' places, tone coverage, the DPP."""

import numpy as np
from numba import njit

from evenrank.ranking.arrays import Floats, Groups, Positions
from evenrank.ranking.caps import Caps, fits, take_room
from evenrank.ranking.dpp import NO_VECTORS, Parameters, Pool, fill_places, room_left
from evenrank.ranking.metrics import default_first_screen
from evenrank.ranking.queues import OPEN, make_queues, merge_by_utility
from evenrank.ranking.residuals import tone_kernel

DEFAULT_DIVERSITY = 0.5
_BY_UTILITY = np.empty(0)


class Diversifier:
    def __init__(
        self,
        tones: int,
        theta: float = 2.0,
        sigma: float = 0.5,
        window: int = 20,
        first_screen: int | None = None,
    ) -> None:
        """`theta` weighs utility against diversity where `diversity` has its default."""
        self._kernel = tone_kernel(tones, sigma)
        self._theta = theta
        self._window = window
        self._first_screen = first_screen or default_first_screen(tones)

    def select(
        self, pool: Pool, k: int, diversity: float = DEFAULT_DIVERSITY, content: float = 0.0
    ) -> Positions:
        """The positions of up to k candidates, in list order."""
        return _select(pool, _BY_UTILITY, k, diversity, self._parameters(diversity, content))

    def select_and_order(
        self, pool: Pool, order_by: Floats, k: int, diversity: float, content: float
    ) -> Positions:
        """Utility chooses the items. `order_by` orders them, and decides which places go to unlabelled items."""
        parameters = self._parameters(diversity, content)
        picks = _select(pool, order_by, k, diversity, parameters)
        vectors = pool.vectors[picks] if content else NO_VECTORS
        chosen = Pool(order_by[picks], pool.groups[picks], pool.above_floor[picks], vectors)
        same_places = -np.arange(len(picks), dtype=np.float64)
        return picks[_select(chosen, same_places, len(picks), diversity, parameters)]

    def _parameters(self, diversity: float, content: float) -> Parameters:
        theta = self._theta * (1 - diversity) / max(diversity, 1e-9)
        # θ stays above 0, so that utility still breaks ties.
        return Parameters(max(theta, 1e-6), self._kernel, self._window, content, self._first_screen)


@njit(cache=True)
def _select(pool: Pool, place_by: Floats, k: int, diversity: float, parameters: Parameters) -> Positions:
    """Make the list with no diversification, by `place_by` or else by utility. Then refill its places by the DPP."""
    tones = len(parameters.kernel) - 1
    may_skip = len(pool.caps.limits) > 0 or parameters.content > 0
    depth = max(1, len(pool.utility) if may_skip else k)
    queues = make_queues(pool.utility, pool.groups, pool.above_floor, tones, depth)
    if len(place_by):
        plain = merge_by_utility(
            make_queues(place_by, pool.groups, pool.above_floor, tones, depth), place_by, k, pool.caps
        )
    else:
        plain = merge_by_utility(queues, pool.utility, k, pool.caps)
    if diversity < 1e-9:
        return plain

    promised = 0
    for tone in range(tones):
        if diversity >= DEFAULT_DIVERSITY and queues[tone, 0] != OPEN:
            promised |= 1 << tone
    picks = _fill_labelled_places(plain, queues[: tones + 1], promised, pool, parameters)
    if parameters.content or len(place_by):
        places = _open_places(picks, plain, pool.groups, tones, tones + 1)
        fill_places(picks, places, queues[tones + 1 :], promised, pool, parameters)
    # Several caps together can leave no item for a place; a full list comes first.
    return plain if len(picks) and picks.min() == OPEN else picks


@njit(cache=True)
def _open_places(picks: Positions, plain: Positions, groups: Groups, first: int, end: int) -> Positions:
    """Empty the places that utility gave to the groups from `first` up to `end`, and return those places."""
    places, count = np.empty(len(plain), np.int64), 0
    for place, item in enumerate(plain):
        if first <= groups[item] < end:
            places[count], picks[place] = place, OPEN
            count += 1
    return places[:count]


@njit(cache=True)
def _fill_labelled_places(
    plain: Positions, queues: Positions, promised: int, pool: Pool, parameters: Parameters
) -> Positions:
    """If earlier picks use up the caps that a promised tone needs, try again with a place reserved for it.

    The try that is kept is the first with the fewest places left open, and then the fewest tones shut out.
    """
    tones, reserved = len(queues) - 1, 0
    best, least_lacking = plain, np.inf
    while True:
        picks = plain.copy()
        places = _open_places(picks, plain, pool.groups, 0, tones)
        if reserved:
            places = _reserve(picks, places, queues, reserved, pool.caps)
        fill_places(picks, places, queues, promised, pool, parameters)
        if not len(pool.caps.limits):
            return picks
        if reserved:  # now that the caps are met, those items can take the places that the DPP gives them
            chosen = _only(picks, queues, len(pool.utility))
            places = _open_places(picks, plain, pool.groups, 0, tones)
            fill_places(picks, places, chosen, promised, pool, parameters)
        shut_out, lacking = promised, 0
        for place, pick in enumerate(picks):
            if pick == OPEN:
                lacking += tones + 1
            elif (
                place < parameters.first_screen or pool.above_floor[pick]
            ):  # the promise cannot move any other up
                shut_out &= ~(1 << pool.groups[pick])
        for tone in range(tones):
            lacking += shut_out >> tone & 1
        if lacking < least_lacking:
            best, least_lacking = picks, lacking
        if not shut_out & ~reserved:
            return best
        reserved |= shut_out


@njit(cache=True)
def _only(picks: Positions, queues: Positions, candidates: int) -> Positions:
    """The queues with none but those picks left in them."""
    picked, kept = np.zeros(candidates, np.bool_), np.full(queues.shape, OPEN)
    for pick in picks:
        if pick != OPEN:
            picked[pick] = True
    for queue in range(len(queues)):
        length = 0
        for item in queues[queue]:
            if item != OPEN and picked[item]:
                kept[queue, length] = item
                length += 1
    return kept


@njit(cache=True)
def _reserve(picks: Positions, places: Positions, queues: Positions, tones: int, caps: Caps) -> Positions:
    """Seat one item of each of those tones before others use up its caps, and return the places still open.

    `tones` has a bit for each. The one with the fewest items that fit goes first.
    """
    room = room_left(picks, caps)
    while len(places):
        scarcest, fewest, choice = OPEN, queues.shape[1], OPEN
        for tone in range(len(queues)):
            options, best = 0, OPEN
            for item in queues[tone]:
                if tones >> tone & 1 and item != OPEN and fits(item, caps, room):
                    best = item if best == OPEN else best
                    options += 1
            if 0 < options < fewest:
                scarcest, fewest, choice = tone, options, best
        if scarcest == OPEN:
            break
        picks[places[-1]], places = choice, places[:-1]
        take_room(choice, caps, room)
        tones &= ~(1 << scarcest)
    return places
