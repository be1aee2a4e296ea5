"""Simulated sessions: which shoppers visit on a day, and the lists that each visit goes through."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from evenrank.catalog.keys import ABSENT, Keys
from evenrank.errors import InputError
from evenrank.loadtest.shoppers.choice import ACTIONS, LEAVES, SAVE, first_items, react
from evenrank.loadtest.shoppers.item_traits import ItemTraits, Rows
from evenrank.loadtest.shoppers.people import People
from evenrank.storage.records import Event

MAX_VISITS, MAX_LISTS = 3, 8  # in a day, and in a visit
SECONDS_A_LIST = 60.0
LOYALTY = 0.4  # how far recent saves move the visit rate
MEMORY = 0.7  # how much of that effect is left after the next day with a visit
AT_ONCE = 2_000


class Served(NamedTuple):
    request_id: str
    variant: str | None
    keys: Keys


class Shop(Protocol):
    def lists(self, user_ids: list[str], focal_ids: list[str], now: float) -> list[Served]: ...

    def send_events(self, events: list[Event], now: float) -> None: ...


@dataclass(frozen=True)
class ListBatch:
    """One list for each of some shoppers, and what they did with it."""

    now: float
    shoppers: Rows
    variants: list[str | None]
    focals: Rows
    lengths: Rows
    items: NDArray[np.int32]
    actions: NDArray[np.bool_]


class Sessions:
    def __init__(self, item_traits: ItemTraits, people: People, user_ids: list[str], persons: Rows) -> None:
        """`persons` says which of `people` each shopper is; several may be the same one."""
        self.item_traits, self.people, self.user_ids, self.persons = item_traits, people, user_ids, persons
        self._satisfaction = np.full(len(persons), 0.5)  # the recent share of their days with a save
        self._saved: set[tuple[int, int]] = set()

    def visits(self, day: int, random_streams: Rows, rng: np.random.Generator) -> Rows:
        """How many visits each shopper makes. Those with the same random stream get the same draws."""
        rate = self.people.activity[self.persons] * (1 + LOYALTY * (self._satisfaction - 0.5))
        draws = rng.random((random_streams.max() + 1, MAX_VISITS))[random_streams]
        visits = (draws < rate[:, None] / MAX_VISITS).sum(axis=1)
        joined = self.people.joined[self.persons]
        return np.asarray(np.where(joined > day, 0, np.maximum(visits, joined == day)))

    def browse(self, shop: Shop, shoppers: Rows, visits: Rows, luck: Rows, now: float) -> Iterator[ListBatch]:
        """A day for those shoppers, who each fetch one list a minute until their visits are over."""
        arrays, tastes = self.item_traits.arrays, self.people.tastes
        visit, step = np.zeros((2, len(shoppers)), np.int64)
        focals, saved = np.full(len(shoppers), LEAVES), np.zeros(len(shoppers), np.bool_)
        while len(active := np.flatnonzero(visit < visits)):
            for part in np.array_split(active, -(-len(active) // AT_ONCE)):
                seeds = luck[part] + visit[part] * (MAX_LISTS + 1) + step[part]
                arriving = step[part] == 0
                persons = self.persons[shoppers[part[arriving]]]
                focals[part[arriving]] = first_items(arrays, tastes, persons, seeds[arriving] % 2**32)
                list_batch, focals[part] = self._look(
                    shop, shoppers[part], focals[part], (seeds + 1) % 2**32, now
                )
                saved[np.repeat(part, list_batch.lengths)[list_batch.actions[:, SAVE]]] = True
                yield list_batch
            step[active] += 1
            done = active[(focals[active] == LEAVES) | (step[active] == MAX_LISTS)]
            visit[done] += 1
            step[done] = 0
            now += SECONDS_A_LIST
        self._satisfaction[shoppers] = MEMORY * self._satisfaction[shoppers] + (1 - MEMORY) * saved

    def _look(
        self, shop: Shop, shoppers: Rows, focals: Rows, seeds: Rows, now: float
    ) -> tuple[ListBatch, Rows]:
        ids, who = self.item_traits.ids, shoppers.tolist()
        served = shop.lists([self.user_ids[one] for one in who], [ids[row] for row in focals.tolist()], now)
        lengths = np.array([len(one.keys) for one in served])
        items = self.item_traits.catalog.index.rows(np.concatenate([one.keys for one in served]))
        if ABSENT in items:
            raise InputError("the service's catalog gained items meanwhile; run the shoppers again")
        actions, onward = react(
            self.item_traits.arrays, self.people.tastes, self.persons[shoppers], seeds, focals, lengths, items
        )
        events = []
        places, kinds = np.nonzero(actions)
        owners = np.repeat(np.arange(len(who)), lengths)[places]
        for place, kind, owner, item in np.column_stack((places, kinds, owners, items[places])).tolist():
            if kind == SAVE:
                if (who[owner], item) in self._saved:
                    actions[place, SAVE] = False
                    continue
                self._saved.add((who[owner], item))
            request_id, user_id = served[owner].request_id, self.user_ids[who[owner]]
            event_id = f"{request_id}-{item}-{kind}"
            events.append(Event(user_id, now, event_id, ACTIONS[kind], ids[item], request_id))
        shop.send_events(events, now)
        variants = [one.variant for one in served]
        return ListBatch(now, shoppers, variants, focals, lengths, items.astype(np.int32), actions), onward
