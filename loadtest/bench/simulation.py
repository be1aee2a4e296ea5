"""The in-process simulator's requests a second, beside the HTTP service's on the same requests.

Both have one core, the three arms and a trained model. The simulator's time includes its shoppers' choices and
their events, which it keeps in memory. The service logs to SQLite, and gets only the list requests, already
encoded, from another core.
"""

from contextlib import closing
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import tomli_w

from evenrank.engine.load_engine import opened, use_one_thread
from evenrank.engine.model_store import publish_model
from evenrank.engine.settings import Settings
from evenrank.loadtest.bench.load import drive, encode
from evenrank.loadtest.bench.processes import EVENRANK, LOAD_CORE, SERVER_CORE, cost_of, on_cores, serving
from evenrank.loadtest.bench.report import Report
from evenrank.loadtest.shoppers import DEFAULT_DAYS, DEFAULT_USERS
from evenrank.loadtest.shoppers.local import LocalShop
from evenrank.loadtest.shoppers.trial import THREE_ARMS, Plan, Trial, run_trial
from evenrank.storage.open_store import open_store

ITEMS, HTTP_SECONDS, WARM_UP = 20_000, 10, Plan(users=600, days=2)


def run(scale: float, report: Report) -> None:
    use_one_thread()
    plan = Plan(max(WARM_UP.users, round(DEFAULT_USERS * scale)), DEFAULT_DAYS)
    with TemporaryDirectory(prefix="evenrank-bench-") as name:
        catalog, data, config = (Path(name, part) for part in ("catalog.parquet", "data", "arms.toml"))
        cost_of(EVENRANK, "generate", "--items", max(500, round(ITEMS * scale)), "--out", catalog)
        cost_of(EVENRANK, "build", catalog, "--data", data)
        settings = Settings(redis_url="", retrieval="faiss")
        for each in (WARM_UP, plan):
            with on_cores(SERVER_CORE), opened(data, settings) as (engine, _):
                trial = run_trial(each, shop := LocalShop(engine))
        if shop.engine.model:
            with closing(open_store(data, settings)) as store:
                publish_model(store, shop.engine.model)
        config.write_text(tomli_w.dumps({"experiments": [THREE_ARMS.model_dump(exclude_unset=True)]}))
        requests, seconds = cycle(_requests(trial)), max(1, HTTP_SECONDS * scale)
        with serving([EVENRANK, "serve", "--data", data, "--config", config]) as server, on_cores(LOAD_CORE):
            drive(server.port, requests, seconds / 10, connections=4).checked()
            served = drive(server.port, requests, seconds, keep=False).rate()
    shopping = trial.requests / (trial.seconds - trial.training_seconds)
    report.ratio(
        "Simulator apart from training, beside the service, requests/s", shopping, served, at_least=1
    )
    whole = f"The same with its {trial.trainings} trainings, over {trial.requests:,} requests"
    report.ratio(whole, trial.requests / trial.seconds, served, at_least=1)


def _requests(trial: Trial) -> list[bytes]:
    item_ids, user_ids = trial.sessions.item_traits.ids, trial.sessions.user_ids
    return [
        encode("/related-items", {"item_id": item_ids[focal], "user_id": user_ids[shopper]})
        for list_batch in trial.list_batches["during"]
        for shopper, focal in zip(list_batch.shoppers.tolist(), list_batch.focals.tolist(), strict=True)
    ]
