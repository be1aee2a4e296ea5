"""What a caller can ask for."""

from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    GetPydanticSchema,
    Tag,
    WithJsonSchema,
    model_validator,
    with_config,
)
from pydantic_core import CoreSchema, core_schema

from evenrank.catalog.items import MAX_DIMENSIONS, MAX_ID_LENGTH

MAX_LIST = 500
STRICT = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


def _text_or_integer(text: CoreSchema, integer: CoreSchema, name: str, rule: str) -> GetPydanticSchema:
    """An integer is read as its digits."""
    choices = [text, core_schema.no_info_after_validator_function(str, integer)]
    schema = core_schema.union_schema(
        [*choices], mode="left_to_right", custom_error_type=name, custom_error_message=rule
    )
    return GetPydanticSchema(lambda _source, _handler: schema)


Id = Annotated[
    str,
    _text_or_integer(
        core_schema.str_schema(min_length=1, max_length=MAX_ID_LENGTH, pattern=r"^[^\x00]*$"),
        core_schema.int_schema(ge=-(10**99), le=10**99),
        "id",
        f"An id is text of 1 to {MAX_ID_LENGTH} characters without NUL, or an integer",
    ),
    WithJsonSchema({"type": ["string", "integer"], "minLength": 1, "maxLength": MAX_ID_LENGTH}),
]
PolicyName = Literal["utility", "inclusive", "discovery"]
Name = Annotated[str, Field(min_length=1, max_length=256)]
Label = Annotated[  # a tone's name, or its number on a scale
    str,
    _text_or_integer(
        core_schema.str_schema(max_length=256),
        core_schema.int_schema(ge=0, le=99),
        "label",
        "A skin tone is text of up to 256 characters, or an integer from 0 to 99",
    ),
]
Names = Annotated[list[Name], Field(max_length=16)]
Scalar = str | bool | Annotated[int, Field(ge=-(2**63), lt=2**64)] | float
Values = Scalar | Annotated[list[Scalar], Field(max_length=10_000, fail_fast=True)]
Embedding = Annotated[list[float], Field(min_length=1, max_length=MAX_DIMENSIONS, fail_fast=True)]
Share = Annotated[float, Field(ge=0, le=1)]
ListLength = Annotated[int, Field(ge=1, le=MAX_LIST)]

Operators = TypedDict(
    "Operators",
    {"not": Values, "gt": float | str, "gte": float | str, "lt": float | str, "lte": float | str},
    total=False,
)
with_config(STRICT)(Operators)
Rule = Annotated[
    Annotated[Operators, Tag("operators")] | Annotated[Values, Tag("values")],
    Discriminator(lambda rule: "operators" if isinstance(rule, dict) else "values"),
]
Filters = Annotated[dict[Name, Rule], Field(max_length=32)]
Limits = Annotated[dict[Name, ListLength], Field(max_length=8)]


class Options(BaseModel):
    """What a request may set, and the settings may hold a default for. Null means the default."""

    model_config = STRICT

    k: ListLength | None = Field(None, description="The length of the list; 20 by default.")
    policy: PolicyName | None = Field(None, description="`inclusive` by default.")
    diversity: Share | None = Field(
        None, description="0 gives the `utility` list, 1 the most even; 0.5 by default."
    )
    content_diversity: Share | None = Field(None, description="Above 0, keeps near-duplicates apart.")
    filters: Filters | None = Field(None, description="For each attribute: a value, a list, or operators.")
    exclude: Annotated[list[Id], Field(max_length=10_000, fail_fast=True)] | None = None
    exclude_same: Names | None = Field(
        None, description="Leave out items that share these with the focal item."
    )
    max_per: Limits | None = Field(None, description="At most so many items for each value of an attribute.")
    skin_tones: Names | None = Field(None, description="The shopper's own choice of ranges. Never stored.")
    explain: bool | None = None

    def chosen(self) -> dict[str, Any]:
        return {name: value for name in Options.model_fields if (value := getattr(self, name)) is not None}


class Query(Options):
    model_config = STRICT | ConfigDict(json_schema_extra={"examples": [{"item_id": "00042", "k": 20}]})

    item_id: Id | None = None
    embedding: Embedding | None = Field(None, description="In place of `item_id`.")
    user_id: Id | None = None
    cursor: Annotated[str, Field(max_length=6_000)] | None = Field(
        None, description="The last `next_cursor`."
    )
    preview: bool = Field(
        False, description="Keep this list out of the log, the exposure counts and the metrics."
    )

    @model_validator(mode="after")
    def _one_focal(self) -> Self:
        if (self.item_id is None) == (self.embedding is None):
            raise ValueError("send either item_id or embedding")
        return self
