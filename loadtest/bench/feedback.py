"""Made-up users and their feedback: enough to train a model on, and to give every user saves and hides."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from scipy.special import expit, logit
from scipy.stats import zscore

from evenrank.loadtest.bench.load import answers, encode

USERS, EVENT_USERS = 1_000, 99_999
TRAINING_LISTS = 4_000
BATCH = 100
# Each action's usual rate, and what a standard deviation of relevance adds to its log odds.
ACTIONS = {"click": (0.15, 1.0), "save": (0.1, 1.0), "hide": (0.03, -0.5), "purchase": (0.01, 1.0)}
_MIX = ("click",) * 15 + ("save",) * 3 + ("hide", "purchase")


def user_id(number: int) -> str:
    return f"user-{number % USERS}"


def personal_requests(focal_ids: Sequence[str]) -> list[bytes]:
    return [
        encode("/related-items", {"item_id": item_id, "user_id": user_id(number)})
        for number, item_id in enumerate(focal_ids)
    ]


def shop(port: int, focal_ids: Sequence[str], random: np.random.Generator) -> None:
    """Ask for lists and act on them, more often on the more relevant items."""
    lists = answers(port, personal_requests(focal_ids))
    shown = [
        (
            {"user_id": user_id(number), "item_id": item["id"], "request_id": slate["request_id"]},
            item["score"],
        )
        for number, slate in enumerate(lists)
        for item in slate["items"]
    ]
    relevance = zscore([score for _, score in shown]).clip(-2, 2)
    events = [
        {"event_id": f"{action}-{at}", "type": action, **shown[at][0]}
        for action, (rate, effect) in ACTIONS.items()
        for at in np.flatnonzero(random.random(len(shown)) < expit(logit(rate) + effect * relevance))
    ]
    batches = (events[at : at + 1000] for at in range(0, len(events), 1000))
    answers(port, (encode("/events", {"events": batch}) for batch in batches), connections=1)


def event_batches(item_ids: Sequence[str], size: int = BATCH) -> Iterator[list[Any]]:
    """New events without end, each from another user."""
    for start in count(0, size):
        yield [
            {
                "event_id": f"event-{number}",
                "type": _MIX[number % len(_MIX)],
                "user_id": f"user-{number * 7919 % EVENT_USERS}",
                "item_id": item_ids[number % len(item_ids)],
                "request_id": f"{number:032x}",
            }
            for number in range(start, start + size)
        ]
