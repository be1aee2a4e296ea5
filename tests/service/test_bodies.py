"""A body that is parsed in parts gives what pydantic gives for the whole."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from evenrank.engine.rerank import RerankQuery
from evenrank.service.http import bodies
from evenrank.service.http.bodies import BodyParser
from evenrank.service.http.errors import InvalidBody, answer_to
from evenrank.service.http.items import ItemPatches

TEXT = st.text('a,:"\\[]{} é', min_size=1, max_size=6) | st.just("candidates")
NUMBERS = st.lists(st.floats(-9, 9) | st.just(float("nan")), min_size=1, max_size=2)
CANDIDATE = st.fixed_dictionaries({"id": TEXT, "score": st.integers()}, optional={"embedding": NUMBERS})
ITEM = st.fixed_dictionaries({"id": TEXT}, optional={"attributes": st.dictionaries(TEXT, st.lists(TEXT))})
BODIES = st.tuples(
    st.just(RerankQuery),
    st.fixed_dictionaries(
        {"k": st.integers(1, 9), "candidates": st.lists(CANDIDATE), "diversity": st.none()}
    ),
) | st.tuples(st.just(ItemPatches), st.fixed_dictionaries({"items": st.lists(ITEM)}))
PARSERS = {model: BodyParser(model) for model in (RerankQuery, ItemPatches)}


def in_parts(model, text, part_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bodies, "PART_BYTES", part_bytes)
        return asyncio.run(PARSERS[model].parse(bytearray(text.encode())))


def outcome(parse, *arguments):
    try:
        return parse(*arguments)
    except (ValidationError, InvalidBody) as error:
        return answer_to(error)[1]["detail"]


@given(BODIES, st.sampled_from([None, 1]), st.integers(1, 100))
def test_parts_give_the_same_model_or_name_the_same_mistake(case, indent, part_bytes):
    model, text = case[0], json.dumps(case[1], indent=indent)
    assert outcome(in_parts, model, text, part_bytes) == outcome(model.model_validate_json, text)


@pytest.mark.parametrize("part_bytes", [1, 30])
def test_parts_refuse_just_the_damage_that_the_whole_refuses(part_bytes):
    text = '{"items":[{"id":"a,]\\"","embedding":[1,2]},{"id":2},{"id":3,"attributes":{"items":[1]}}]}'
    for at in range(len(text)):
        for damaged in (
            text[:at],
            text[:at] + text[at + 1 :],
            *(text[:at] + c + text[at:] for c in ',"[]}\0'),
        ):
            whole = outcome(ItemPatches.model_validate_json, damaged)
            parts = outcome(in_parts, ItemPatches, damaged, part_bytes)
            assert isinstance(parts, list) if isinstance(whole, list) else parts == whole, damaged
