"""One simulated experiment: a period before it, the experiment, and a period after launch."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import ceil
from time import perf_counter

import numpy as np
from tqdm import tqdm

from evenrank.engine.arms import arm_of
from evenrank.engine.settings import Experiment, Variant
from evenrank.errors import InputError
from evenrank.jobs.simulation_hooks import Stage
from evenrank.loadtest.shoppers.item_traits import Rows, draw_item_traits
from evenrank.loadtest.shoppers.local import LocalShop
from evenrank.loadtest.shoppers.people import draw_people
from evenrank.loadtest.shoppers.remote import RemoteShop
from evenrank.loadtest.shoppers.sessions import ListBatch, Sessions

START = datetime(2027, 2, 1, 12, tzinfo=UTC).timestamp()  # of the experiment, whenever it is simulated
DAY = 86_400.0
MAX_USERS, MAX_DAYS = 1_000_000, 365
# Each training reads back whole days until it has this many lists, which bounds a long run's memory. It must be
# several times the lists that `train` fits. Otherwise their item history is thinner than that of the model that
# ranked them, position stands in for quality, and the weight of relevance swings between trainings.
TRAINING_LISTS = 400_000
THREE_ARMS = Experiment(
    name="simulation",
    variants=[
        Variant(name="control", policy="utility"),
        Variant(name="inclusive", policy="inclusive"),
        Variant(name="discovery", policy="discovery"),
    ],
)


@dataclass(frozen=True)
class Plan:
    users: int
    days: int
    seed: int = 0
    experiment: Experiment = field(default_factory=lambda: THREE_ARMS)
    matched: bool = True
    tone_matters: float = 0.0  # from fashion to foundation, which is 1

    def __post_init__(self) -> None:
        for flag, value, most in (("--users", self.users, MAX_USERS), ("--days", self.days, MAX_DAYS)):
            if not 1 <= value <= most:
                raise InputError(f"{flag} must be from 1 to {most:,}, not {value}")
        if self.seed < 0:
            raise InputError(f"--seed must be 0 or more, not {self.seed}")

    @property
    def periods(self) -> dict[str, range]:
        before, after = ceil(self.days / 2), ceil(self.days / 4)
        return {
            "before": range(-before, 0),
            "during": range(self.days),
            "after": range(self.days, self.days + after),
        }

    @property
    def dawn(self) -> float:
        return START + self.periods["before"].start * DAY

    def stage(self, period: str) -> Stage:
        if period == "after":
            return Stage(policy="inclusive")
        return Stage(policy="utility", experiment=self.experiment if period == "during" else None)


@dataclass
class Trial:
    plan: Plan
    sessions: Sessions
    arms: list[int | None]  # each shopper's, as an index into the variants
    first_screen: int
    list_batches: dict[str, list[ListBatch]] = field(default_factory=dict)  # by period
    trainings: int = 0
    models: int = 0
    seconds: float = 0.0
    training_seconds: float = 0.0

    @property
    def requests(self) -> int:
        return sum(
            len(list_batch.shoppers)
            for list_batches in self.list_batches.values()
            for list_batch in list_batches
        )


def run_trial(plan: Plan, shop: LocalShop | RemoteShop) -> Trial:
    started, rng = perf_counter(), np.random.default_rng(plan.seed)
    # A bad setting is refused now, not after the earlier period.
    shop.arrange(plan.stage("during"), plan.dawn)
    item_traits = draw_item_traits(shop.catalog(plan.dawn), rng)
    user_ids = [f"shopper-{plan.seed}-{number:06d}" for number in range(plan.users)]
    arms = [arm_of(plan.experiment, user_id) for user_id in user_ids]
    everyone = np.arange(plan.users)
    persons = _matched(arms) if plan.matched else everyone
    people = draw_people(
        item_traits, int(persons.max()) + 1, plan.periods["after"].stop, plan.tone_matters, rng
    )
    trial = Trial(plan, Sessions(item_traits, people, user_ids, persons), arms, shop.first_screen(plan.dawn))
    lists_by_day: dict[int, int] = {}
    all_days = sum(map(len, plan.periods.values()))
    with tqdm(desc="Simulating", total=all_days, unit=" days", disable=None) as bar:
        for period, days in plan.periods.items():
            shop.arrange(plan.stage(period), START + days.start * DAY)
            # Only the experiment needs equal luck; before it, that would put the same feedback in the log thrice.
            random_streams = persons if period == "during" else everyone
            trial.list_batches[period] = []
            for day in days:
                if lists_by_day and day % ceil(plan.days / 4) == 0:
                    _retrain(trial, shop, lists_by_day, START + day * DAY)
                (today,) = rng.spawn(1)  # so that runs with one seed and other settings keep the same luck
                visits = trial.sessions.visits(day, random_streams, today)
                luck = today.integers(2**32, size=plan.users)[random_streams]
                out = today.permutation(np.flatnonzero(visits))
                list_batches = list(
                    trial.sessions.browse(shop, out, visits[out], luck[out], START + day * DAY)
                )
                trial.list_batches[period] += list_batches
                lists_by_day[day] = sum(len(list_batch.shoppers) for list_batch in list_batches)
                bar.update()
    trial.seconds = perf_counter() - started
    return trial


def _matched(arms: list[int | None]) -> Rows:
    """The nth shopper of every arm is the same person. The service's own hash still assigns the arms."""
    places, persons = Counter[int | None](), []
    for arm in arms:
        persons.append(places[arm])
        places[arm] += 1
    return np.array(persons)


def _retrain(trial: Trial, shop: LocalShop | RemoteShop, lists_by_day: dict[int, int], now: float) -> None:
    started, days = perf_counter(), list(reversed(lists_by_day))
    enough = np.searchsorted(np.cumsum([lists_by_day[day] for day in days]), TRAINING_LISTS)
    trial.models += shop.retrain(START + days[min(int(enough), len(days) - 1)] * DAY, now)
    trial.trainings += 1
    trial.training_seconds += perf_counter() - started
