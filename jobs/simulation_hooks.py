"""What a simulation may do to a private copy, in process or over HTTP: read its catalog, set policies, retrain."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from pydantic import BaseModel

from evenrank.engine.model import Model
from evenrank.engine.model_store import publish_model
from evenrank.engine.pipeline import Engine
from evenrank.engine.queries import STRICT, PolicyName
from evenrank.engine.settings import Experiment, Settings
from evenrank.errors import InputError
from evenrank.storage.contract import Store, Traffic
from evenrank.storage.records import Event, ListRecord
lazy from evenrank.jobs.train import learn  # a service that never trains need not load scikit-learn


class CatalogPart(msgspec.Struct):
    """Some rows of the catalog, as a service sends them to shoppers: they have to see what they choose from."""

    tones: tuple[str, ...]
    dimensions: int
    ids: list[str]
    vectors: bytes  # float32
    groups: bytes  # int8
    alive: bytes


class Stage(BaseModel):
    """What is served in one period of a simulation."""

    model_config = STRICT

    policy: PolicyName  # for shoppers in no arm
    experiment: Experiment | None = None

    def applied_to(self, settings: Settings) -> Settings:
        defaults = settings.defaults.model_copy(update={"policy": self.policy})
        experiments = [self.experiment] if self.experiment else []
        return settings.model_copy(update={"defaults": defaults, "experiments": experiments})


@dataclass
class _Recent:
    traffic: Traffic
    since: float

    def lists(self) -> Iterator[list[ListRecord]]:
        return ([one for one in some if one.ts >= self.since] for some in self.traffic.lists())

    def events(self) -> Iterator[list[Event]]:
        """Earlier saves stay, because a shopper's taste is computed from them."""
        for some in self.traffic.events():
            yield [one for one in some if one.ts >= self.since or one.type in ("save", "unsave")]


def better_model(engine: Engine, traffic: Traffic, since: float) -> Model | None:
    """What `evenrank train` would publish, from the traffic since then."""
    try:
        return learn(engine, _Recent(traffic, since)).model
    except InputError:  # too little feedback so far
        return None


def retrain(engine: Engine, store: Store, since: float) -> bool:
    """Says whether a model was published."""
    if model := better_model(engine, store, since):
        publish_model(store, model)
    return model is not None
