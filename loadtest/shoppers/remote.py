"""A shop over HTTP: a service that was started with --simulation."""

import time
from collections.abc import Callable
from typing import Any

import httpx
import msgspec
import numpy as np

from evenrank.catalog.items import ItemBatch
from evenrank.catalog.keys import keys_of
from evenrank.catalog.table import ItemTable
from evenrank.catalog.tones import Tones
from evenrank.engine.settings import Settings
from evenrank.errors import InputError
from evenrank.jobs.simulation_hooks import CatalogPart, Stage
from evenrank.loadtest.shoppers.sessions import Served
from evenrank.storage.records import Event

SIMULATED_TIME = "X-Evenrank-Simulated-Time"
EVENTS_AT_ONCE, ATTEMPTS, TIMEOUT_SECONDS = 2_000, 5, 600

Post = Callable[[str, dict[str, Any], float], Any]


class ServiceClient:
    """A shopper's two calls, through any HTTP client."""

    def __init__(self, post: Post) -> None:
        self._post = post

    def lists(self, user_ids: list[str], focal_ids: list[str], now: float) -> list[Served]:
        answers = (
            self._post("/related-items", {"item_id": focal_id, "user_id": user_id}, now)
            for user_id, focal_id in zip(user_ids, focal_ids, strict=True)
        )
        return [
            Served(answer["request_id"], answer["variant"], keys_of(item["id"] for item in answer["items"]))
            for answer in answers
        ]

    def send_events(self, events: list[Event], now: float) -> None:
        bodies = [msgspec.structs.asdict(event) | {"ts": None} for event in events]  # the header has the time
        for start in range(0, len(bodies), EVENTS_AT_ONCE):
            self._post("/events", {"events": bodies[start : start + EVENTS_AT_ONCE]}, now)


def headers_for(settings: Settings, now: float) -> dict[str, str]:
    key = settings.admin_key or settings.read_key
    return {SIMULATED_TIME: repr(now)} | ({"Authorization": f"Bearer {key}"} if key else {})


class RemoteShop(ServiceClient):
    """One request at a time, as their order moves the exposure counts and a seed must give one log."""

    def __init__(self, url: str, settings: Settings) -> None:
        super().__init__(lambda path, body, now: self._json("POST", path, now, body))
        self._url, self._settings = url.rstrip("/"), settings
        self._client = httpx.Client(timeout=httpx.Timeout(TIMEOUT_SECONDS, connect=5), trust_env=False)

    def require_unused(self, now: float) -> None:
        if self._json("GET", "/simulation", now)["used"]:
            raise InputError(f"{self._url} has had traffic, which would steer this run; start it again")

    def first_screen(self, now: float) -> int:
        return int(self._json("GET", "/simulation", now)["first_screen"])

    def catalog(self, now: float) -> ItemTable:
        part = self._part(0, now)
        catalog = ItemTable.empty(Tones(part.tones), part.dimensions)
        while count := len(part.ids):
            vectors = np.frombuffer(part.vectors, np.float32).reshape(count, -1)
            groups = np.frombuffer(part.groups, np.int8)
            catalog.append(ItemBatch(part.ids, vectors, groups, [None] * count, [{}] * count))
            catalog.alive.values[-count:] = np.frombuffer(part.alive, np.bool_)
            part = self._part(catalog.rows, now)
        return catalog

    def arrange(self, stage: Stage, now: float) -> None:
        self._json("PUT", "/simulation/stage", now, stage.model_dump(exclude_unset=True))

    def retrain(self, since: float, now: float) -> bool:
        return bool(self._json("PUT", "/simulation/model", now, {"since": since})["published"])

    def close(self) -> None:
        self._client.close()

    def _part(self, start: int, now: float) -> CatalogPart:
        answer = self._call("GET", f"/simulation/catalog?start={start}", now)
        return msgspec.msgpack.decode(answer.content, type=CatalogPart)

    def _json(self, method: str, path: str, now: float, body: dict[str, Any] | None = None) -> Any:
        return self._call(method, path, now, body).json()

    def _call(self, method: str, path: str, now: float, body: dict[str, Any] | None = None) -> httpx.Response:
        headers = headers_for(self._settings, now)
        remedy = "give the address that `evenrank serve --simulation` prints"
        try:
            for _ in range(ATTEMPTS):
                answer = self._client.request(method, self._url + path, json=body, headers=headers)
                if answer.status_code != httpx.codes.SERVICE_UNAVAILABLE:
                    break
                time.sleep(1)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise InputError(f"nothing answers at {self._url} ({error}); {remedy}") from None
        if not answer.headers.get("content-type", "").startswith("application/"):
            raise InputError(f"what answers at {self._url} is not evenrank; {remedy}")
        if answer.is_success:
            return answer
        keys = "; set EVENRANK_ADMIN_KEY to the service's" if answer.status_code in (401, 403) else ""
        raise InputError(f"{self._url} refused {method} {path}: {_detail(answer)}{keys}")


def _detail(answer: httpx.Response) -> str:
    try:
        return str(answer.json()["detail"])
    except ValueError, LookupError, TypeError:
        return f"status {answer.status_code}"
