"""A shop in this process: the engine, doing to its state what a service would."""

from evenrank.catalog.table import ItemTable
from evenrank.engine.pipeline import Engine
from evenrank.engine.queries import Query
from evenrank.errors import InputError
from evenrank.jobs.simulation_hooks import Stage, better_model
from evenrank.loadtest.shoppers.memory_log import MemoryLog
from evenrank.loadtest.shoppers.sessions import Served
from evenrank.storage.records import Event

LISTS_AT_ONCE = 50


class LocalShop:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.memory_log = engine, MemoryLog()

    def first_screen(self, now: float) -> int:
        return self.engine.arms.standard.first_screen

    def catalog(self, now: float) -> ItemTable:
        return next(self.engine.catalog.scan())[0]  # a private copy is one part

    def arrange(self, stage: Stage, now: float) -> None:
        old = self.engine
        self.engine = old.with_settings(stage.applied_to(old.settings), old.exposure)

    def lists(self, user_ids: list[str], focal_ids: list[str], now: float) -> list[Served]:
        engine, users = self.engine, self.memory_log.users(user_ids)
        queries = [Query(item_id=item, user_id=user) for user, item in zip(user_ids, focal_ids, strict=True)]
        served, records = {}, {}
        for batch in self._batches(queries):
            slates = engine.related_to_each([queries[at] for at in batch], now, [users[at] for at in batch])
            for at, slate in zip(batch, slates, strict=True):
                if isinstance(slate, InputError):
                    raise slate
                engine.exposure.note(slate.arm.name, slate.keys, now)
                served[at] = Served(slate.cursor.request_id, slate.arm.variant, slate.keys)
                if slate.ids:
                    records[at] = slate.record(user_ids[at], engine.running)
        self.memory_log.add_lists([records[at] for at in sorted(records)], now)
        return [served[at] for at in range(len(queries))]

    def _batches(self, queries: list[Query]) -> list[list[int]]:
        """A discovery list steers the next one. The others can be made together, which is faster."""
        alone, together, choose = [], [], self.engine.arms.choose
        for at, query in enumerate(queries):
            if choose(query, self.engine.running).defaults["policy"] == "discovery":
                alone.append([at])
            else:
                together.append(at)
        return alone + [together[at : at + LISTS_AT_ONCE] for at in range(0, len(together), LISTS_AT_ONCE)]

    def send_events(self, events: list[Event], now: float) -> None:
        self.memory_log.add_events(events, now)

    def retrain(self, since: float, now: float) -> bool:
        self.memory_log.forget(since)
        if model := better_model(self.engine, self.memory_log, since):
            self.engine.model = model
        return model is not None
