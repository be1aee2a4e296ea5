"""Finds items by the words in their id and attributes. It keeps no index, so it is never out of date."""

import re
from itertools import islice

import msgspec
import numpy as np

from evenrank.catalog.keys import keys_of
from evenrank.service.dashboard.cards import Card, card_of, documents
from evenrank.service.dashboard.cooperative_scan import Turns

SLICES_AFTER_AN_ID = 25  # who gave an exact id should not wait for a search of everything
CONSIDERED = 200  # matches, among which those with the words in their title come first


class _Word:
    def __init__(self, typed: str) -> None:
        self.typed = typed
        self.stored = msgspec.json.encode(typed).decode()[1:-1]  # as it stands in a JSON document
        self.pattern = _pattern(self.stored)


def search(turns: Turns, text: str, limit: int) -> list[Card]:
    """The item with exactly that id, then items that hold every word, whatever the letter case."""
    text = text.strip()
    found = [card_of(table, row) for table, rows in turns.gather(keys_of([text])) for row in rows]
    words = [_Word(word) for word in sorted(dict.fromkeys(text.casefold().split()), key=len, reverse=True)]
    for table, rows in islice(turns.scan(), SLICES_AFTER_AN_ID if found else None):
        ids = table.ids.texts(rows)
        matches = _matching(words, ids, documents(table, rows))[:CONSIDERED]
        found += (card_of(table, rows[at]) for at in matches if ids[at] != text)
        if len(found) >= max(limit, CONSIDERED):
            break

    def rank(card: Card) -> tuple[bool, int]:
        return card["id"] != text, sum(word.typed not in card["title"].casefold() for word in words)

    return sorted(found, key=rank)[:limit]


def _matching(words: list[_Word], ids: list[str], described: list[str]) -> list[int]:
    """The positions of the items that hold every word."""
    everything = "".join(ids + described).casefold()  # most slices lack some word altogether
    if not all(word.typed in everything or word.stored in everything for word in words):
        return []
    left = {at: document.casefold() for at, document in enumerate(described)}
    for word in words:
        search_from, typed = word.pattern.search, word.typed
        left = {
            at: document
            for at, document in left.items()
            if search_from(document, document.index(",")) or typed in ids[at].casefold()
        }
    return list(left)


def browse(turns: Turns, seed: int, limit: int) -> list[Card]:
    """Items at random, from as few parts of the catalog as it takes."""
    random, found = np.random.default_rng(seed), list[Card]()
    for table, rows in turns.catalog.scan():
        chosen = random.choice(rows, min(len(rows), limit - len(found)), replace=False)
        found += (card_of(table, row) for row in chosen)
        if len(found) == limit:
            break
    return found


def _pattern(word: str) -> re.Pattern[str]:
    """Matches in a value of a JSON document, and not in a name, `true` or `false`.

    Latin letters must start a word, so that "red" finds no "tailored". The word comes first, as a
    pattern that starts with plain text is searched for many times faster.
    """
    plain = re.escape(word)
    start = rf'(?<![a-z]{plain})(?<!":{plain})' if "a" <= word[0] <= "z" else ""
    return re.compile(rf'{plain}{start}(?![^"]*":)')
