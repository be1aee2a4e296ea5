"""The settings that say where the store is, and how long to wait for it."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

Positive = Annotated[float, Field(gt=0)]


class StoreSettings(BaseModel):
    redis_url: str = Field("", repr=False)
    redis_accept_loss: bool = False
    retrieval: Literal["faiss", "redis"] = "faiss"
    read_timeout_ms: Positive = 100
    search_timeout_ms: Positive = 1000
    write_timeout_ms: Positive = 2000
    retention_days: Positive | None = None
