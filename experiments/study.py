"""An experiment ready to analyse: who was in which arm, and what each user saw and did in each period."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from evenrank.experiments.outcomes import NO_ORDER, NO_TONES, OUTCOMES
from evenrank.experiments.reading.log import Log
from evenrank.experiments.regression import Model, Sample, estimate

Result = dict[str, Any]


class LeftOut(Exception):
    """An analysis that this log cannot support. The message is the reason."""


@dataclass(frozen=True)
class Study:
    """`during`, `before` and `after` have a row for each list; `users` one for each user.

    All have `user`, a number, and all but `after` have `variant`. `users` has the experiment's outcomes,
    the earlier period's as `before:OUTCOME` (null for users with no history), and the `traits` columns.
    """

    log: Log
    control: str
    weights: dict[str, float]  # every arm, control first
    tones: tuple[str, ...]
    deeper: tuple[str, ...]  # empty where the tones' order is unknown
    first_screen: int  # the places that a shopper sees without scrolling
    users: pl.DataFrame
    during: pl.DataFrame
    before: pl.DataFrame
    after: pl.DataFrame
    traits: tuple[str, ...]
    unused_traits: tuple[str, ...]
    in_two_arms: int

    @property
    def variants(self) -> list[str]:
        return list(self.weights)[1:]

    def users_in(self, arm: str) -> int:
        return int((self.users["variant"] == arm).sum())

    def has(self, outcome: str) -> bool:
        return outcome in self.users.columns

    def why_missing(self, outcome: str) -> str:
        reason = OUTCOMES[outcome].missing
        return NO_TONES if reason == NO_ORDER and len(self.tones) < 2 else reason

    def available(self, outcomes: Sequence[str]) -> list[str]:
        return [outcome for outcome in outcomes if self.has(outcome)]

    def require_history(self) -> None:
        if self.before.is_empty():
            raise LeftOut("the log has no rows from before the experiment (period = before) for its users")

    def compare(
        self,
        rows: pl.DataFrame,
        outcome: str,
        model: Model | None = None,
        *,
        size: str | None = None,
        controls: Sequence[str] = (),
        **labels: Any,
    ) -> list[Result]:
        """Each variant against control. `size` names the column that counts each row's observations."""
        total = rows[outcome].to_numpy()
        sizes = rows[size].to_numpy() if size else None
        user, arm = rows["user"].to_numpy(), rows["variant"].to_physical().to_numpy()
        results = []
        for index, variant in enumerate(self.variants, 1):
            in_another_arm = (arm != index) & (arm != 0)
            group = (arm == index).astype(np.int8) - in_another_arm
            sample = Sample(user, group, total, sizes)
            fit = estimate(sample, model or OUTCOMES[outcome].model, [rows[name] for name in controls])
            results.append({"variant": variant, "outcome": outcome, **labels, **asdict(fit)})
        return results
