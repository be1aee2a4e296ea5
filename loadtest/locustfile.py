"""The simulated shoppers as a load test, against `evenrank serve --simulation`.

    locust -f loadtest/locustfile.py --headless --host http://127.0.0.1:8000 --users 50 --run-time 1m

Each Locust user plays one visit after another, by shoppers drawn in proportion to their activity.
"""

import logging
import time
from contextlib import closing
from typing import Any

import gevent  # type: ignore[import-untyped]
import numpy as np
from locust import FastHttpUser, events, task
from locust.exception import RescheduleTask, StopUser

from evenrank.engine.settings import Settings, load_settings
from evenrank.errors import InputError
from evenrank.loadtest.shoppers import TONE_MATTERS_HELP, parse_tone_matters
from evenrank.loadtest.shoppers.item_traits import draw_item_traits
from evenrank.loadtest.shoppers.people import draw_people
from evenrank.loadtest.shoppers.remote import RemoteShop, ServiceClient, headers_for
from evenrank.loadtest.shoppers.sessions import Sessions


def _add_flags(parser: Any) -> None:
    parser.add_argument("--shoppers", type=int, default=10_000, help="How many different shoppers there are")
    parser.add_argument("--think", type=float, default=1.0, help="Mean seconds spent on a list")
    parser.add_argument("--seed", type=int, default=0, help="Of the shoppers' tastes")
    parser.add_argument("--tone-matters", default="fashion", help=TONE_MATTERS_HELP)


def _create_shoppers(environment: Any, **_: Any) -> None:
    options = environment.parsed_options
    try:
        if options.shoppers < 1 or options.think < 0 or options.seed < 0:
            raise InputError("--shoppers must be 1 or more, and --think and --seed 0 or more")
        tone_matters = parse_tone_matters(options.tone_matters)
        Shopper.settings = load_settings()
        with closing(RemoteShop(environment.host or Shopper.host, Shopper.settings)) as shop:
            catalog = shop.catalog(time.time())
        rng = np.random.default_rng(options.seed)
        item_traits = draw_item_traits(catalog, rng)
    except InputError as error:
        logging.error("%s", error)
        environment.process_exit_code, Shopper.sessions = 1, None
        gevent.spawn_later(0.1, environment.runner.quit)
        return
    people = draw_people(item_traits, options.shoppers, 0, tone_matters, rng)
    everyone = np.arange(options.shoppers)
    Shopper.sessions = Sessions(item_traits, people, [f"locust-{number}" for number in everyone], everyone)
    Shopper.cumulative_activity = np.cumsum(people.activity)


events.init_command_line_parser.add_listener(_add_flags)
events.test_start.add_listener(_create_shoppers)


class Shopper(FastHttpUser):  # type: ignore[misc]
    host = "http://127.0.0.1:8000"
    sessions: Sessions | None = None
    settings: Settings
    cumulative_activity: np.ndarray

    def on_start(self) -> None:
        self._rng, self._shop = np.random.default_rng(), ServiceClient(self._post)

    @task  # type: ignore[untyped-decorator]
    def visit(self) -> None:
        if self.sessions is None:
            raise StopUser
        draw = self._rng.uniform(0, self.cumulative_activity[-1], 1)
        shopper = np.searchsorted(self.cumulative_activity, draw)
        seeds = self._rng.integers(2**32, size=1)
        for _ in self.sessions.browse(self._shop, shopper, np.ones(1, np.int64), seeds, time.time()):
            self._think()

    def _think(self) -> None:
        time.sleep(self._rng.exponential(self.environment.parsed_options.think))

    def _post(self, path: str, body: dict[str, Any], _now: float) -> Any:
        """Sends the real time, since a load test has no simulated clock."""
        answer = self.client.post(path, json=body, headers=headers_for(self.settings, time.time()))
        if answer.status_code != 200:  # Locust has counted it, and the shopper gives up the visit
            self._think()
            raise RescheduleTask
        return answer.json()
