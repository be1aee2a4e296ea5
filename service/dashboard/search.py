"""Finds items by the words in their id and attributes. It keeps no index, so it is never out of date."""

import re
from math import inf

import msgspec
import numpy as np

from evenrank.catalog.keys import keys_of
from evenrank.service.dashboard.cards import Card, card_of, cards_of, documents
from evenrank.service.dashboard.cooperative_scan import Scan

SLICES_AFTER_AN_ID = 25  # once an exact id has matched, only this much is searched for further matches
MAX_MATCHES = (
    200  # the search stops at this many matches, and ranks those with the words in their title first
)


class _Word:
    def __init__(self, typed: str) -> None:
        self.typed = typed
        self.stored = msgspec.json.encode(typed).decode()[1:-1]  # as it stands in a JSON document
        self.pattern = _pattern(self.stored)


async def search(scan: Scan, text: str, limit: int) -> list[Card]:
    """The item with exactly that id, then items that hold every word, whatever the letter case."""
    text = text.strip()
    found = [card async for card in cards_of(scan, keys_of([text]))]
    words = [_Word(word) for word in sorted(dict.fromkeys(text.casefold().split()), key=len, reverse=True)]
    slices_left = SLICES_AFTER_AN_ID if found else inf
    async for table, rows in scan.all_items():
        ids = table.ids.texts(rows)
        matches = _matching(words, ids, documents(table, rows))[:MAX_MATCHES]
        found += (card_of(table, rows[at]) for at in matches if ids[at] != text)
        slices_left -= 1
        if len(found) >= max(limit, MAX_MATCHES) or not slices_left:
            break

    def rank(card: Card) -> tuple[bool, int]:
        return card["id"] != text, sum(word.typed not in card["title"].casefold() for word in words)

    return sorted(found, key=rank)[:limit]


def _matching(words: list[_Word], ids: list[str], texts: list[str]) -> list[int]:
    """The positions of the items that hold every word."""
    everything = "".join(ids + texts).casefold()  # most slices lack some word altogether
    if not all(word.typed in everything or word.stored in everything for word in words):
        return []
    left = {at: document.casefold() for at, document in enumerate(texts)}
    for word in words:
        search_from, typed = word.pattern.search, word.typed
        left = {
            at: document
            for at, document in left.items()
            if search_from(document, document.index(",")) or typed in ids[at].casefold()
        }
    return list(left)


async def browse(scan: Scan, seed: int, limit: int) -> list[Card]:
    """Items at random, from as few parts of the catalog as it takes."""
    random, found = np.random.default_rng(seed), list[Card]()
    async for table, rows in scan.each(scan.catalog.scan()):
        chosen = random.choice(rows, min(len(rows), limit - len(found)), replace=False)
        found += (card_of(table, row) for row in chosen)
        if len(found) == limit:
            break
    return found


def _pattern(word: str) -> re.Pattern[str]:
    """Matches the word in a JSON document's values, but not in its field names or in `true` or `false`.

    A Latin word must match from its start, so that "red" does not find "tailored". That check follows the
    word in the pattern, because a pattern that starts with plain text is many times faster.
    """
    plain = re.escape(word)
    start = rf'(?<![a-z]{plain})(?<!":{plain})' if "a" <= word[0] <= "z" else ""
    return re.compile(rf'{plain}{start}(?![^"]*":)')
