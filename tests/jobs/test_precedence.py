"""Files, live changes, folds, rollbacks, restarts and crashes in any order, against a plain model of the rule.

`PRECEDENCE_RUNS=300 pytest tests/jobs/test_precedence.py` searches for longer.
"""

import os
import shutil
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import count
from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from evenrank.catalog.changes import WHOLE, Change
from evenrank.catalog.data_folder import DataFolder
from evenrank.catalog.reading import CatalogFile
from evenrank.engine.live_changes import apply_changes
from evenrank.engine.load_engine import opened
from evenrank.engine.settings import Settings
from evenrank.errors import InputError
from evenrank.jobs.build import build, roll_back
from evenrank.jobs.fold import fold
from evenrank.retrieval.vector_sets import registry
from evenrank.service.http.items import ItemPatch, NewItem, patch_changes, put_changes
from evenrank.storage import journals
from evenrank.storage.build_history import BuildHistory

IDS, ATTRIBUTES = ("a", "b", "c"), ("price", "promo")
FIELDS = ("embedding", "skin_tone", *ATTRIBUTES)
AXES = np.eye(3).tolist()
VALUES = {
    "embedding": st.integers(0, 2),  # an axis
    "skin_tone": st.sampled_from([None, "lightest", "darkest", "none"]),
    "price": st.sampled_from([None, 1, 2, 3]),
    "promo": st.sampled_from([None, 1]),
}
ids, rows = st.sampled_from(IDS), st.fixed_dictionaries(VALUES)
some_fields = st.sampled_from(FIELDS).flatmap(lambda name: st.fixed_dictionaries({name: VALUES[name]}))
ANCHOR = {"embedding": 0, "skin_tone": None, "price": None, "promo": None}  # in every file, so none is empty


@dataclass
class Live:
    """What people have done to one item."""

    values: dict = field(default_factory=dict)  # field: (value, when)
    put: tuple | None = None  # (its embedding, when)
    deleted: bool = False
    labelled: bool = False


def expected(events):
    """The catalog after these events. A rollback is modelled by leaving its build out of them."""
    file, live = {}, {item_id: Live() for item_id in IDS}
    for when, kind, *details in events:
        if kind == "file":
            new, as_of, prefer_file = details
            for item_id, item in live.items():
                before, after = file.get(item_id), new.get(item_id)
                everything = prefer_file or (before and not after)
                if everything and item.put and item.put[1] < as_of:
                    item.put = None
                for name, (value, made) in list(item.values.items()):
                    is_label = name == "skin_tone" and item.labelled and value
                    changed = after and (before or {}).get(name) != after[name]
                    if (everything or changed) and made < as_of and not is_label:
                        del item.values[name]
            file = new
            continue
        item_id, values = details
        item = live[item_id]
        item.values |= {name: (value, when) for name, value in values.items()}
        if kind == "put":
            item.put, item.deleted = (values["embedding"], when), False
        elif kind == "delete":
            item.deleted = True
        elif "skin_tone" in values:
            item.labelled = values["skin_tone"] is not None
            if not item.labelled:
                del item.values["skin_tone"]
    return {
        item_id: (file.get(item_id) or dict.fromkeys(FIELDS) | {"embedding": item.put[0]})
        | {name: value for name, (value, _) in item.values.items()}
        for item_id, item in live.items()
        if not item.deleted and (item_id in file or item.put)
    }


def request(item_id, values):
    body = {"id": item_id, "attributes": {name: values[name] for name in ATTRIBUTES if name in values}}
    if "embedding" in values:
        body["embedding"] = AXES[values["embedding"]]
    if "skin_tone" in values:
        body["skin_tone"] = values["skin_tone"]
    return body


class Killed(BaseException):
    pass


class Shop(RuleBasedStateMachine):
    def __init__(self, folder, chosen):
        super().__init__()
        self.folder, self.settings, self.data = folder, chosen, folder / "data"
        self.in_redis = chosen.retrieval == "redis"
        self.events, self.times, self.seen = [], [], set()
        self.undoable, self.serving = 0, ExitStack()

    def teardown(self):
        self.serving.close()

    def tick(self):
        """The model counts time in ticks."""
        self.times.append(time.time())
        return len(self.times) - 1

    @property
    def file(self):
        return next(event[2] for event in reversed(self.events) if event[1] == "file")

    def published(self):
        with opened(self.data, self.settings) as (engine, _):
            return engine.catalog.name

    def publish(self, file, age=0, prefer_file=False, during=lambda: None):
        table = [
            {"id": item_id, **row, "embedding": AXES[row["embedding"]]}
            for item_id, row in (file | {"anchor": ANCHOR}).items()
        ]
        pl.DataFrame(table, schema_overrides={"skin_tone": pl.String}).write_parquet(
            self.folder / "file.parquet"
        )
        source, now = CatalogFile(self.folder / "file.parquet"), self.tick()
        source.batches = lambda batches=source.batches: (during(), batches())[1]
        as_of, before = max(0, now - age), self.events and self.published()
        exported = self.times[as_of] if age else time.time() + 60  # a clock that is ahead does no harm
        with suppress(Killed):
            build(source, self.data, self.settings, force=True, prefer_file=prefer_file, as_of=exported)
        if self.published() != before:
            self.undoable = min(self.undoable + bool(before), 1 if self.in_redis else 2)
            self.events.append((now, "file", file, as_of, prefer_file))
            self.seen |= {name for row in file.values() for name in ATTRIBUTES if row[name]}
        self.restart()

    def change(self, kind, item_id, values, made):
        self.events.append((self.tick(), kind, item_id, values))
        self.seen |= {name for name in ATTRIBUTES if values.get(name)}
        journals.write_changes(self.store, made)
        apply_changes(self.catalog, list(journals.changes_after(self.store, self.catalog.applied)))

    def edited(self, edits):
        file = dict(self.file)
        for item_id, edit in edits.items():
            if edit is None:
                file.pop(item_id, None)
            else:
                file[item_id] = file.get(item_id, ANCHOR) | edit
        return file

    @initialize(file=st.dictionaries(ids, rows, min_size=2))
    def first_file(self, file):
        self.publish(file)

    @rule(
        edits=st.dictionaries(ids, st.none() | some_fields | rows),
        age=st.sampled_from([0, 0, 1, 2, 5]),
        prefer_file=st.sampled_from([False, False, False, True]),
        killed_in=st.sampled_from([None, None, None, "save", "publish", "commit"]),
    )
    def next_file(self, edits, age, prefer_file, killed_in):
        publisher = registry.Registry if self.in_redis else DataFolder
        owner = {"save": BuildHistory, "publish": publisher, "commit": BuildHistory}.get(killed_in)
        with mock.patch.object(owner, killed_in, side_effect=Killed) if owner else ExitStack():
            self.publish(self.edited(edits), age, prefer_file)

    @rule(edits=st.dictionaries(ids, rows), item_id=ids, values=some_fields, prefer_file=st.booleans())
    def patch_during_a_build(self, edits, item_id, values, prefer_file):
        self.publish(self.edited(edits), 0, prefer_file, during=lambda: self.patch(item_id, values))

    @rule(item_id=ids, values=rows)
    def put(self, item_id, values):
        self.change("put", item_id, values, put_changes([NewItem(**request(item_id, values))], self.catalog))

    @rule(item_id=ids, values=some_fields | rows)
    def patch(self, item_id, values):
        if item_id in expected(self.events):
            made = patch_changes([ItemPatch(**request(item_id, values))], self.catalog)
            self.change("patch", item_id, values, made)

    @rule(item_id=ids, tone=VALUES["skin_tone"])
    def label(self, item_id, tone):
        self.patch(item_id, {"skin_tone": tone})

    @rule(item_id=ids)
    def delete(self, item_id):
        if item_id in expected(self.events):
            self.change("delete", item_id, {}, [Change(item_id, WHOLE, None)])

    @precondition(lambda self: not self.in_redis)
    @rule()
    def fold(self):
        fold(self.data, self.settings, DataFolder(self.data).current().snapshot)
        self.restart()

    @precondition(lambda self: self.undoable)
    @rule(killed=st.sampled_from([False, False, True]))
    def roll_back(self, killed):
        if killed:
            owner, step = (registry.Registry, "withdraw") if self.in_redis else (DataFolder, "publish")
            with mock.patch.object(owner, step, side_effect=Killed), pytest.raises(Killed):
                roll_back(self.data, self.settings)
        else:
            roll_back(self.data, self.settings)
            self.events.remove(next(event for event in reversed(self.events) if event[1] == "file"))
            self.undoable -= 1
        self.restart()

    @precondition(lambda self: not self.in_redis)
    @rule(edits=st.dictionaries(ids, st.none() | rows, max_size=1))
    def keep_only_the_store(self, edits):
        """As a restored backup of SQLite does, or a new replica on the same Redis."""
        self.publish(self.file)  # a build that was killed has been run again by now
        self.serving.close()
        shutil.rmtree(self.data / "snapshots")
        (self.data / "published.json").unlink()
        with mock.patch.object(self, "published", side_effect=[None, "new"]):
            self.undoable = 0
            self.publish(self.edited(edits))

    @rule()
    def restart(self):
        self.serving.close()
        engine, self.store = self.serving.enter_context(opened(self.data, self.settings))
        self.catalog = engine.catalog

    @invariant()
    def serves_what_the_model_does(self):
        served = {
            item.id: {"embedding": int(item.vector.argmax()), "skin_tone": item.label}
            | {name: item.attributes.get(name) for name in ATTRIBUTES}
            for item in filter(None, map(self.catalog.item, IDS))
        }
        assert served == expected(self.events)
        assert self.catalog.size == len(served) + 1
        for item in map(self.catalog.item, served):
            assert self.catalog.tones.name_of(item.group) == (item.label if item.label != "none" else None)

    @invariant()
    def knows_every_attribute_that_it_once_had(self):
        for name in self.seen:
            self.catalog.check_attribute(name, numeric=True)
        with pytest.raises(InputError):
            self.catalog.check_attribute("colour")


@pytest.mark.parametrize("kind", ["sqlite", "redis-store", "redis-catalog"])
def test_any_history_serves_what_the_rule_says(kind, tmp_path, request, monkeypatch):
    monkeypatch.setattr(registry, "SWITCH_SECONDS", 0)
    server = request.getfixturevalue("redis_server") if kind != "sqlite" else None
    chosen = Settings(
        redis_url=server.url if server else "", retrieval="redis" if kind == "redis-catalog" else "faiss"
    )
    numbers = count()

    def shop():
        if server:
            server.client.flushall()
        (folder := tmp_path / str(next(numbers))).mkdir()
        return Shop(folder, chosen)

    runs = int(os.environ.get("PRECEDENCE_RUNS", 4))
    phases = [Phase.generate] if "PRECEDENCE_RUNS" not in os.environ else [Phase.generate, Phase.shrink]
    limits = settings(
        max_examples=runs, stateful_step_count=30, phases=phases, suppress_health_check=list(HealthCheck)
    )
    run_state_machine_as_test(shop, settings=limits)
