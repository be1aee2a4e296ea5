import asyncio
import time
from types import SimpleNamespace

import pytest

from evenrank.engine.load_engine import opened
from evenrank.engine.settings import Settings
from evenrank.service.dashboard.cooperative_scan import MAX_JOBS, in_turns
from evenrank.service.dashboard.gaps import find_gaps
from evenrank.service.http.errors import Refusal

LOCAL = SimpleNamespace(remote=False)


async def ticking(ticks, call):
    work = asyncio.create_task(call)
    while not work.done():
        ticks[0] += 1
        await asyncio.sleep(0)
    return await work


def test_the_loop_runs_between_a_jobs_steps_and_never_during_one():
    ticks = [0]

    def job(turns):
        seen = []
        for _ in turns.over(range(10)):
            before = ticks[0]
            time.sleep(0.003)
            seen.append((before, ticks[0]))
        return seen

    seen = asyncio.run(ticking(ticks, in_turns(LOCAL, job, seconds=60)))
    assert all(before == after for before, after in seen) and len(set(seen)) == 10


def test_the_loop_runs_while_gaps_are_found(data, monkeypatch):
    monkeypatch.setattr("evenrank.service.dashboard.cooperative_scan.TURN_SECONDS", -1)
    ticks, seen = [0], []
    with opened(data, Settings()) as (engine, _):
        related = engine.related_to_each
        engine.related_to_each = lambda *asked: seen.append(ticks[0]) or related(*asked)
        asyncio.run(ticking(ticks, find_gaps(SimpleNamespace(engine=engine), sample=20)))
    assert len(set(seen)) == len(seen) > 2


def test_a_job_that_fails_or_runs_late_lets_the_loop_go_on():
    async def scenario():
        with pytest.raises(ZeroDivisionError):
            await in_turns(LOCAL, lambda turns: [1 / step for step in turns.over([1, 0])])
        return await in_turns(LOCAL, lambda turns: (list(turns.over(range(9))), turns.cut_short), seconds=0)

    assert asyncio.run(scenario()) == ([0], True)


def test_too_many_jobs_are_refused():
    async def scenario():
        jobs = [in_turns(LOCAL, lambda _: "done") for _ in range(MAX_JOBS + 1)]
        return await asyncio.gather(*jobs, return_exceptions=True)

    *done, last = asyncio.run(scenario())
    assert done == ["done"] * MAX_JOBS and isinstance(last, Refusal) and last.status == 503
