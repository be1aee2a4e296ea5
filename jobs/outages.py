"""Finds where events went missing. Their lists would teach a model that nobody wanted those items."""

from datetime import UTC, datetime

import numpy as np
from scipy.stats import poisson

from evenrank.errors import InputError
from evenrank.ranking.arrays import Flags, Floats

UNKNOWN = -1  # in place of whether an action happened, during an outage of its events
# A run of lists with no event is an outage if, at the rate of the other lists, this many would have had one.
MISSING_EVENTS = 25
LEAST_SHARE, BY_CHANCE = 1 / 3, 1e-4


def in_outage(acted: Flags) -> Flags:
    """For lists in time order, and whether each has an event of one type: which of them fall in an outage."""
    edges = np.concatenate(([-1], np.flatnonzero(acted), [len(acted)]))
    runs = np.diff(edges) - 1
    expected = runs * acted.sum() / np.maximum(len(acted) - runs, 1)
    return np.asarray(np.repeat(expected > MISSING_EVENTS, runs + 1)[: len(acted)] & ~acted)


def require_events(action: str, acted: Flags, split: int, times: Floats) -> None:
    """Raise InputError if the lists from `split` on have lost most of their events, so cannot judge a model."""
    earlier = acted[:split][~in_outage(acted)[:split]]
    observed, expected = int(acted[split:].sum()), (len(acted) - split) * earlier.sum() / max(1, len(earlier))
    if observed < LEAST_SHARE * expected and poisson.cdf(observed, expected) < BY_CHANCE:
        since = datetime.fromtimestamp(times[split], UTC)
        raise InputError(
            f"no model was published, as {action} events seem to be missing: of the {len(acted) - split:,} lists "
            f"since {since:%Y-%m-%d %H:%M} UTC, {observed:,} have one, where about {expected:,.0f} would at the "
            "earlier rate. Send the missing events, or train again once new ones have arrived. If you have "
            f"stopped sending them, set utility.{action} to 0"
        )
