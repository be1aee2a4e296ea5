import asyncio
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from evenrank.catalog.changes import WHOLE, Change
from evenrank.engine.load_engine import opened
from evenrank.engine.settings import Settings
from evenrank.service.dashboard.cooperative_scan import MAX_SCANS, Scan, scanning
from evenrank.service.dashboard.gaps import find_gaps
from evenrank.service.http.errors import Refusal

LOCAL, REMOTE = SimpleNamespace(remote=False), SimpleNamespace(remote=True)


@pytest.fixture(autouse=True)
def pause_at_every_step(monkeypatch):
    monkeypatch.setattr("evenrank.service.dashboard.cooperative_scan.BUSY_SECONDS", -1)


async def ticking(ticks, work):
    """Counts the turns of the event loop while `work` runs."""
    task = asyncio.create_task(work)
    while not task.done():
        ticks[0] += 1
        await asyncio.sleep(0)
    return await task


async def listed(parts):
    return [part async for part in parts]


def test_many_scans_take_one_step_in_all_for_each_turn_of_the_loop():
    ticks = [0]

    async def scans():
        each = [listed(Scan(LOCAL, 60).each(ticks[0] for _ in range(10))) for _ in range(4)]
        return await asyncio.gather(*each)

    seen = asyncio.run(ticking(ticks, scans()))
    assert len({tick for steps in seen for tick in steps}) == 40
    assert max(steps[0] for steps in seen) < min(steps[1] for steps in seen)


def test_only_a_remote_catalog_is_read_in_another_thread():
    def reader(catalog):
        return asyncio.run(Scan(catalog, 60).step(threading.get_ident))

    assert reader(LOCAL) == threading.get_ident() != reader(REMOTE)


def test_an_item_deleted_during_a_scan_is_left_out(data):
    async def scan(catalog):
        table, rows = next(catalog.scan())
        *others, last = table.ids.texts(rows)
        seen = []
        async for table, rows in Scan(catalog, 60).all_items(size=100):
            if not seen:
                catalog.apply([Change(last, WHOLE, None, catalog.applied + 1)])
            seen += table.ids.texts(rows)
        assert seen == others

    with opened(data, Settings()) as (engine, _):
        asyncio.run(scan(engine.catalog))


def test_the_loop_runs_while_gaps_are_found(data):
    ticks, seen = [0], []
    with opened(data, Settings()) as (engine, _):
        related = engine.related_to_each
        engine.related_to_each = lambda *asked: seen.append(ticks[0]) or related(*asked)
        asyncio.run(ticking(ticks, find_gaps(SimpleNamespace(engine=engine), sample=20)))
    assert len(set(seen)) == len(seen) > 2


@pytest.mark.parametrize("catalog", [LOCAL, REMOTE])
def test_a_scan_stops_when_its_time_runs_out(catalog):
    scan = Scan(catalog, seconds=0)
    assert asyncio.run(listed(scan.each(range(9)))) == [0] and scan.timed_out


def test_too_many_scans_are_refused_until_some_end():
    with pytest.raises(Refusal) as refused, ExitStack() as stack:
        started = []
        for _ in range(MAX_SCANS + 1):
            started.append(stack.enter_context(scanning(LOCAL)))
    assert refused.value.status == 503 and len(started) == MAX_SCANS
    with scanning(LOCAL) as scan:
        assert not scan.timed_out
