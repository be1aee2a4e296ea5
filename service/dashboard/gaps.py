"""Supply gaps of the live catalog."""

from itertools import batched
from typing import Annotated

from fastapi import APIRouter, Query

from evenrank.jobs.gaps import GapFinder, Gaps, busiest_ids
from evenrank.jobs.slates import Sample
from evenrank.service.dashboard.cooperative_scan import scanning
from evenrank.service.http.routing import CurrentWorker

router = APIRouter(prefix="/catalog", tags=["Catalog"])
SAMPLED_AT_ONCE = 32_768
CHECKED_AT_ONCE = 8


class LiveGaps(Gaps):
    complete: bool


@router.get("/gaps")
async def find_gaps(
    worker: CurrentWorker,
    group_by: Annotated[
        str | None, Query(max_length=256, description="An attribute; `category` or the like by default.")
    ] = None,
    sample: Annotated[int, Query(ge=1, le=10_000)] = 2_000,
    limit: Annotated[int, Query(ge=1, le=1_000)] = 100,
) -> LiveGaps:
    """Categories and items for which no relevant item of some tone exists, ordered by traffic.

    It checks the `sample` busiest items and as many at random. `complete` is false if time ran out.
    """
    engine = worker.engine
    finder, at_random = GapFinder(engine, group_by), Sample(sample)
    with scanning(engine.catalog, seconds=20) as scan:
        busiest = await scan.step(busiest_ids, engine, sample)
        # Scanning a remote catalog is slow, so sampling gets only a part of the time.
        async for table, rows in scan.all_items(SAMPLED_AT_ONCE, seconds=5):
            at_random.add(table, rows)
        focal_ids = dict.fromkeys(busiest + at_random.ids())
        async for batch in scan.each(batched(focal_ids, CHECKED_AT_ONCE, strict=False)):
            await scan.step(finder.check, batch)
    return LiveGaps(**finder.gaps(limit), complete=not scan.timed_out)
