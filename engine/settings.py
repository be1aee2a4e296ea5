"""Settings, from flags, then EVENRANK_* variables, then a TOML file."""

import os
import tomllib
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Self

from msgspec import to_builtins  # turns TOML's dates into ISO text
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from evenrank.catalog.filters import could_overlap, parse_filter
from evenrank.engine.queries import Filters, ListLength, Name, Options, Share
from evenrank.errors import InputError
from evenrank.storage.settings import Positive, StoreSettings

SECTION = ConfigDict(extra="forbid", strict=False, allow_inf_nan=False)
Weight = Annotated[float, Field(ge=-1e6, le=1e6)]
Slug = Annotated[str, Field(pattern=r"^[\w][\w .-]{0,63}$")]


class Defaults(Options):
    model_config = SECTION


class Ranking(BaseModel):
    model_config = SECTION

    floor: float = 0.25
    first_screen: ListLength | None = None  # by default 8, or the number of tones if that is more
    theta: Annotated[float, Field(gt=0, le=1000)] = 2.0
    sigma: Annotated[float, Field(ge=0.01, le=100)] = 0.5
    window: Annotated[int, Field(ge=1, le=100)] = 20
    trigger: Filters = {}


class Utility(BaseModel):
    model_config = SECTION

    relevance: Weight = 1.0
    click: Weight = 0.05
    save: Weight = 0.15
    hide: Weight = -0.03
    purchase: Weight = 0.03
    exposure: Weight = 0.35
    boosts: dict[Name, Weight] = {}


class Variant(Defaults):
    name: Slug
    weight: Positive = 1
    ranking: Ranking = Ranking()
    utility: Utility = Utility()

    @model_validator(mode="after")
    def _dial_takes_effect(self) -> Self:
        if self.policy == "utility" and (self.diversity or self.content_diversity):
            raise ValueError(
                f"the variant {self.name!r} sets diversity, which its policy utility does not use"
            )
        return self


class Experiment(BaseModel):
    model_config = SECTION

    name: Slug
    traffic: Share = 1.0
    salt: str = ""
    trigger: Filters = {}
    variants: Annotated[list[Variant], Field(min_length=1)]

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        if len({variant.name for variant in self.variants}) < len(self.variants):
            raise ValueError(f"two variants of {self.name!r} have the same name")
        return self


class Settings(StoreSettings, BaseModel):
    model_config = SECTION

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    workers: Annotated[int, Field(ge=1, le=256)] = 1
    read_key: str = Field("", repr=False)
    admin_key: str = Field("", repr=False)
    allowed_hosts: list[str] = []
    max_body_mb: Positive = 64
    max_wait_ms: Positive = 250
    access_log: bool = False

    exposure_half_life_hours: Positive = 168

    defaults: Defaults = Defaults()
    ranking: Ranking = Ranking()
    utility: Utility = Utility()
    experiments: list[Experiment] = []

    def require_experiment(self, name: str) -> None:
        names = [experiment.name for experiment in self.experiments]
        if name not in names:
            raise InputError(
                f"the settings (--config) have no experiment {name!r}; they have: {', '.join(names) or 'none'}"
            )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.read_key and self.read_key == self.admin_key:
            raise ValueError("read_key and admin_key must differ")
        if self.retrieval == "redis" and not self.redis_url:
            raise ValueError("retrieval = redis needs redis_url (EVENRANK_REDIS_URL)")
        for first, second in combinations(self.experiments, 2):
            if first.name == second.name:
                raise ValueError(f"two experiments are named {first.name!r}")
            if could_overlap(parse_filter(first.trigger), parse_filter(second.trigger)):
                raise ValueError(
                    f"the triggers of experiments {first.name!r} and {second.name!r} could overlap; "
                    "give them different values of one attribute"
                )
        return self


class _Variables(BaseSettings, Settings):
    model_config = SettingsConfigDict(
        env_prefix="EVENRANK_", env_nested_delimiter="__", env_ignore_empty=True
    )


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    for variable in os.environ:
        name = variable.removeprefix("EVENRANK_").split("__")[0].lower()
        if variable.startswith("EVENRANK_") and name not in {*Settings.model_fields, "config"}:
            raise InputError(f"{variable} is not a setting; correct its spelling or unset it")
    try:
        stored = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
    except ValueError as error:
        raise InputError(f"{config} is not valid TOML: {error}") from None
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        return Settings.model_validate(_merged(to_builtins(stored), EnvSettingsSource(_Variables)()) | given)
    except SettingsError as error:
        raise InputError(
            f"bad settings: {error}; lists and tables in variables are written as JSON"
        ) from None
    except ValidationError as error:
        raise InputError("bad settings: " + "; ".join(map(_described, error.errors()))) from None


def _merged(lower: dict[str, Any], higher: dict[str, Any]) -> dict[str, Any]:
    tables = (name for name in higher if isinstance(higher[name], dict) and isinstance(lower.get(name), dict))
    return lower | higher | {name: _merged(lower[name], higher[name]) for name in tables}


def _described(problem: ErrorDetails) -> str:
    cause = "no such setting" if problem["type"] == "extra_forbidden" else problem["msg"]
    place = ".".join(map(str, problem["loc"]))
    if place in Options.model_fields:
        cause += "; it belongs under [defaults]"
    elif place == "experiments" and problem["type"] == "list_type":
        cause += "; head each experiment with [[experiments]]"
    return f"{place}: {cause}" if place else cause.removeprefix("Value error, ")
