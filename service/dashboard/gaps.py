"""Supply gaps of the live catalog."""

from typing import Annotated

from fastapi import APIRouter, Query

from evenrank.jobs.gaps import Gaps, busiest_ids, supply_gaps
from evenrank.jobs.slates import sample_ids
from evenrank.service.dashboard.cooperative_scan import Turns, in_turns
from evenrank.service.http.routing import CurrentWorker

router = APIRouter(prefix="/catalog", tags=["Catalog"])
SAMPLED_AT_ONCE = 32_768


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

    def find(turns: Turns) -> LiveGaps:
        focal_ids = busiest_ids(engine, sample)
        # A remote catalog can be too slow to scan, and the busiest items still need their time.
        focal_ids += sample_ids(turns.over(turns.scan(SAMPLED_AT_ONCE), seconds=5), sample)
        gaps = supply_gaps(engine, turns.over(dict.fromkeys(focal_ids)), group_by, limit)
        return LiveGaps(**gaps, complete=not turns.cut_short)

    return await in_turns(engine.catalog, find, seconds=20)
