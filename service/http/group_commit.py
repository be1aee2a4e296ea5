"""Group commit: batches of events that are waiting for the disk are written in one transaction."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import islice

from evenrank.engine.store_access import StoreAccess
from evenrank.storage.records import Event

EVENTS_PER_COMMIT = 2_000


class GroupCommit:
    def __init__(self, access: StoreAccess) -> None:
        self._access = access
        self._waiting: deque[tuple[Sequence[Event], Future[list[bool]]]] = deque()

    async def add_events(self, events: Sequence[Event]) -> list[bool]:
        if self._access.store.remote:  # Redis groups its own writes
            return await self._access.write(self._access.store.add_events, events)
        self._access.require_room(len(self._waiting))
        outcome: Future[list[bool]] = Future()
        self._waiting.append((events, outcome))
        try:
            return await self._access.write(self._write_until_done, outcome)
        finally:
            outcome.cancel()  # a batch that timed out while it was still queued is not written

    def _write_until_done(self, outcome: Future[list[bool]]) -> list[bool]:
        """Writes queued batches until `outcome` is set, which an earlier call has often done already.

        It runs in the store's single writing thread.
        """
        while not outcome.done():
            events, owners = list[Event](), []
            while self._waiting and len(events) < EVENTS_PER_COMMIT:
                batch, owner = self._waiting.popleft()
                if owner.set_running_or_notify_cancel():
                    events += batch
                    owners.append((len(batch), owner))
            try:
                new = iter(self._access.store.add_events(events))
                for length, owner in owners:
                    owner.set_result(list(islice(new, length)))
            except Exception as error:
                for _, owner in owners:
                    owner.set_exception(error)
        return outcome.result()
