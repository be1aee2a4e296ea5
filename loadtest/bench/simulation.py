"""The in-process simulator's requests a second, beside the HTTP service's on the same requests.

Both have one core, SQLite, the three arms and a trained model. The simulator's time includes its shoppers'
choices and their events; the service gets only the list requests, already encoded, from another core.
"""

import json
from contextlib import closing
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import tomli_w
import typer

from loadtest.bench.load import drive, encode
from loadtest.bench.processes import EVENRANK, LOAD_CORE, SERVER_CORE, cost_of, on_cores, serving
from loadtest.shoppers import DEFAULT_DAYS, DEFAULT_USERS
from loadtest.shoppers.shops import LocalShop
from loadtest.shoppers.trial import THREE_ARMS, Plan, run_trial
from service.opening import opened, use_one_thread
from service.private_copy import private_copy
from service.settings import Settings
from service.stores.base import open_store
from service.stores.journals import publish_model

ITEMS, HTTP_SECONDS, WARM_UP = 20_000, 15, Plan(users=600, days=2)


def run(scale: float = 1.0) -> dict[str, Any]:
    use_one_thread()
    with TemporaryDirectory(prefix="evenrank-bench-") as name:
        catalog, data, config = (Path(name, part) for part in ("catalog.parquet", "data", "arms.toml"))
        cost_of(EVENRANK, "generate", "--items", max(500, round(ITEMS * scale)), "--out", catalog)
        cost_of(EVENRANK, "build", catalog, "--data", data)
        for plan in (WARM_UP, Plan(max(600, round(DEFAULT_USERS * scale)), DEFAULT_DAYS)):
            with on_cores(SERVER_CORE), private_copy(data, Settings()) as copy, opened(*copy) as state:
                trial = run_trial(plan, shop := LocalShop(*state))
        if shop.engine.model:
            with closing(open_store(data, Settings())) as store:
                publish_model(store, shop.engine.model)
        config.write_text(tomli_w.dumps({"experiments": [THREE_ARMS.model_dump(exclude_unset=True)]}))
        item_ids, user_ids = trial.crowd.shelf.ids, trial.crowd.user_ids
        requests = cycle(
            [
                encode("/related-items", {"item_id": item_ids[focal], "user_id": user_ids[shopper]})
                for wave in trial.waves["during"]
                for shopper, focal in zip(wave.shoppers.tolist(), wave.focals.tolist(), strict=True)
            ]
        )
        seconds = max(1, HTTP_SECONDS * scale)
        with serving([EVENRANK, "serve", "--data", data, "--config", config]) as server, on_cores(LOAD_CORE):
            drive(server.port, requests, seconds / 10, connections=4).checked()
            served = drive(server.port, requests, seconds, keep=False).rate()
    shopping = trial.requests / (trial.seconds - trial.training_seconds)
    return {
        "requests": trial.requests,
        "seconds": trial.seconds,
        "of_which_training": trial.training_seconds,
        "http_per_second": served,
        "simulator_per_second": shopping,
        "ratio": shopping / served,
        "ratio_with_training": trial.requests / trial.seconds / served,
    }


def main(scale: Annotated[float, typer.Option(min=0, help="Of the catalog and the crowd.")] = 1) -> None:
    """Time the simulator beside the HTTP service. The target is a ratio of at least 1."""
    print(json.dumps(run(scale), indent=2))


if __name__ == "__main__":
    typer.run(main)
