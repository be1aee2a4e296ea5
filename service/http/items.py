"""Reading and changing items."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, TypedDict

import msgspec
from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from evenrank.catalog import changes
from evenrank.catalog.attributes import attribute_name, attributes_in, encode
from evenrank.catalog.changes import Change
from evenrank.catalog.items import MAX_ATTRIBUTES, Attributes
from evenrank.catalog.protocol import Catalog
from evenrank.engine.planning import checked_vectors
from evenrank.engine.queries import STRICT, Embedding, Id, Label, Name, Values
from evenrank.errors import InputError, Unavailable, UnknownItem
from evenrank.service.http.errors import Refusal
from evenrank.service.http.routing import CurrentWorker
from evenrank.service.http.worker import Worker
from evenrank.storage.journals import write_changes

router = APIRouter(tags=["Items"])
MAX_BATCH = 10_000
MAX_CHANGES = 250_000
MAX_ATTRIBUTE_BYTES = 1_000_000  # for one item; a catalog in Redis sends them for every nearby list


class ItemPatch(BaseModel):
    model_config = STRICT

    id: Id
    embedding: Embedding | None = None
    skin_tone: Label | None = Field(
        None, description="Null: no label. In a PATCH, the file's tone then shows again."
    )
    attributes: Annotated[dict[Name, Values | None], Field(max_length=MAX_ATTRIBUTES)] | None = None


class NewItem(ItemPatch):
    embedding: Embedding


class NewItems(BaseModel):
    model_config = STRICT | ConfigDict(
        json_schema_extra={
            "examples": [{"items": [{"id": "new-1", "embedding": [0.1, 0.2], "skin_tone": "darkest"}]}]
        }
    )

    items: Annotated[list[NewItem], Field(max_length=MAX_BATCH, fail_fast=True)]


class ItemPatches(BaseModel):
    model_config = STRICT | ConfigDict(
        json_schema_extra={"examples": [{"items": [{"id": "00042", "attributes": {"price": 19.5}}]}]}
    )

    items: Annotated[list[ItemPatch], Field(max_length=MAX_BATCH, fail_fast=True)]


class ItemAnswer(TypedDict):
    id: str
    skin_tone: str | None
    skin_tone_label: str | None
    attributes: dict[str, Any]


class Changed(TypedDict):
    changed: int


@router.get("/items/{id:text}")
async def get_item(id: str, worker: CurrentWorker) -> ItemAnswer:
    """`skin_tone_label` is the label as it was given, such as `none` or a number on a scale."""
    item = await worker.using_catalog(worker.engine.catalog.item, id)
    if item is None:
        raise UnknownItem(id)
    tone = worker.engine.catalog.tones.name_of(item.group)
    return {"id": item.id, "skin_tone": tone, "skin_tone_label": item.label, "attributes": item.attributes}


@router.put("/items")
async def put_items(body: NewItems, worker: CurrentWorker) -> Changed:
    """Add or replace items, all or none."""
    await _commit(put_changes(body.items, worker.engine.catalog), worker)
    return {"changed": len(body.items)}


@router.patch("/items")
async def patch_items(body: ItemPatches, worker: CurrentWorker) -> Changed:
    """Change only the fields that are sent, all or none. A null attribute is removed."""
    # Each field is stored with its item's id, so a long id counts more than once.
    if sum((2 + len(item.attributes or ())) * (1 + len(item.id) // 128) for item in body.items) > MAX_CHANGES:
        raise Refusal(413, f"the batch changes over {MAX_CHANGES:,} fields; send fewer at a time")
    made = patch_changes(body.items, worker.engine.catalog)
    await _require_known([item.id for item in body.items], worker)
    await _commit(made, worker)
    return {"changed": len(body.items)}


@router.delete("/items/{id:text}")
async def delete_item(id: str, worker: CurrentWorker) -> Changed:
    """Remove an item. Only a later PUT brings it back."""
    await _require_known([id], worker)
    await _commit([Change(id, changes.WHOLE, None)], worker)
    return {"changed": 1}


def put_changes(items: list[NewItem], catalog: Catalog) -> list[Change]:
    vectors, made = _validate_batch(items, catalog), _new_attributes(items, catalog)
    for item in items:
        attributes = {name: value for name, value in (item.attributes or {}).items() if value is not None}
        made.append(changes.put(item.id, vectors[item.id], item.skin_tone or None, attributes))
    return made


def patch_changes(items: list[ItemPatch], catalog: Catalog) -> list[Change]:
    vectors, made = _validate_batch(items, catalog), _new_attributes(items, catalog)
    for item in items:
        if item.id in vectors:
            made.append(Change(item.id, changes.VECTOR, changes.pack_vector(vectors[item.id])))
        if "skin_tone" in item.model_fields_set:
            made.append(Change(item.id, changes.TONE, item.skin_tone or changes.CLEARED))
        made += (
            changes.set_attribute(item.id, name, value) for name, value in (item.attributes or {}).items()
        )
    return made


def _new_attributes(items: Sequence[ItemPatch], catalog: Catalog) -> list[Change]:
    """Changes that declare the batch's new attributes.

    The store keeps only each item's latest values. Without a declaration, filters could no longer name an
    attribute once the last item had lost it.
    """
    unknown = {}
    for name, numeric in attributes_in(item.attributes or {} for item in items).items():
        try:
            catalog.check_attribute(name, numeric)
        except InputError:
            unknown[name] = numeric
    known = catalog.attribute_names
    if (count := len(unknown.keys() | known)) > max(MAX_ATTRIBUTES, len(known)):
        raise InputError(
            f"a catalog can have {MAX_ATTRIBUTES} attributes, and this batch would give it {count}"
        )
    return changes.declare(unknown)


def _validate_batch(items: Sequence[ItemPatch], catalog: Catalog) -> dict[str, Any]:
    """Refuses a bad batch, and returns the unit vector of each item that has an embedding."""
    seen = set()
    for item in items:
        if item.id in seen:
            raise InputError(f"the id {item.id!r} appears twice in this batch")
        seen.add(item.id)
        try:
            catalog.tones.group_of(item.skin_tone)
            _check_attributes(item.attributes or {})
        except InputError as error:
            raise InputError(f"item {item.id!r}: {error}") from None
    given = {item.id: item.embedding for item in items if item.embedding}
    if not given:
        return {}
    vectors = checked_vectors(list(given.values()), catalog.dimensions, list(map(repr, given)))
    return dict(zip(given, vectors, strict=True))


def _check_attributes(attributes: Attributes) -> None:
    try:
        size = len(msgspec.json.encode(attributes))
    except UnicodeEncodeError:
        raise InputError("an attribute holds half of a surrogate pair, which is no character") from None
    if size > MAX_ATTRIBUTE_BYTES:
        raise InputError(f"its attributes take {size:,} bytes, and the limit is {MAX_ATTRIBUTE_BYTES:,}")
    spellings: dict[str, str] = {}
    for spelling, value in attributes.items():
        name = attribute_name(spelling)
        if spellings.setdefault(name, spelling) != spelling:
            raise InputError(
                f"{spellings[name]!r} and {spelling!r} name the same attribute; send one of them"
            )
        if name in ("skin_tone", "embedding"):
            raise InputError(f"{name} goes beside `attributes`, not inside it")
        if (
            name == "created_at"
            and value is not None
            and (type(value) is list or math.isnan(encode(value)[1]))
        ):
            raise InputError(f"created_at needs an ISO date such as 2027-01-04, not {value!r:.80}")


async def _require_known(item_ids: list[str], worker: Worker) -> None:
    if worker.access.unreachable:
        raise Unavailable("the store is down")
    await worker.catch_up()  # another worker may have just added or removed them
    for item_id in await worker.using_catalog(worker.engine.catalog.unknown, item_ids):
        raise UnknownItem(item_id)


async def _commit(made: list[Change], worker: Worker) -> None:
    if made:
        await worker.access.write(write_changes, worker.store, made)
        await worker.catch_up()
