"""Arrow's parser gives the batch, and the faults, that reading prompt by prompt gives."""

import json
from dataclasses import asdict

import msgspec
import numpy as np
import pytest

from nashduel_service.data.tally import tally
from nashduel_service.readers import json_bulk
from nashduel_service.readers.json_prompts import read_prompts

VOTE = {"a": "x", "b": "y", "winner": "a"}
REGULAR = [
    {"id": "é\n", "rankings": [["b", "a", "2020-01-01"], ["a", "b"], []], "labellers": ["u"] * 3},
    {"id": 7, "responses": [2, 1, 0], "rankings": [[[0], [1, 2]]], "reference": [1, 0.5, 0.1]},
    {"comparisons": [VOTE | {"labeller": 3}, VOTE | {"winner": "tie", "weight": 2}]},
    {"prompt": "why?", "texts": ["so", "so", "no"], "scores": [[None, 0.1, 1e-320]]},
    {"probabilities": [[0.5, 0.30000000000000004], [None, 0.5]], "rewards": [-0.0, 3]},
]
# Each is put in the place of every value in turn.
ODD_VALUES = [
    *(b"null", b"true", b"0", b"-1", b"7", b"7.0", b"1e2", b"1e999", b"9" * 20, b"9" * 400),
    *(b'"7"', b'""', b'"\\u0000"', b'"\\ud800"', b'"\\udc00"', b'"\xff"', b'"tie"'),
    *(b"[]", b"[null]", b'["a"]', b"[[]]", b"{}", b'{"id": 1, "id": 2}', b'{"other": 1}'),
]


@pytest.fixture(autouse=True)
def any_length(monkeypatch):
    monkeypatch.setattr(json_bulk, "_MIN_PROMPTS", 1)


def contents(prompts):
    batch = prompts.batch
    lists = {"responses": batch.responses, **batch.numbers, **batch.texts}
    return {
        "faults": prompts.faults,
        "prompts": [batch.index, batch.ids, prompts.unjudged],
        "lists": {name: [x.values.tolist(), x.segments.lengths] for name, x in lists.items()},
        "rows": [asdict(rows) for rows in (batch.votes, *batch.ballots) if rows],
        "wins": tally(batch, "skip").wins if len(batch) else None,
    }


def assert_read_alike(*texts):
    texts = list(map(msgspec.Raw, texts))
    found, expected = json_bulk.read_many_prompts(texts), read_prompts(texts, report=True)
    np.testing.assert_equal(contents(found), contents(expected), repr(list(map(bytes, texts))))


def with_a_hole(value):
    """Copies of a JSON value, each with one of its parts replaced by "HOLE"."""
    yield "HOLE"
    if isinstance(value, dict):
        yield from (value | {key: x} for key in value for x in with_a_hole(value[key]))
    if isinstance(value, list) and value:
        yield from ([x, *value[1:]] for x in with_a_hole(value[0]))


@pytest.mark.parametrize("prompt", REGULAR)
def test_regular_prompts_are_not_read_one_by_one(prompt, monkeypatch):
    monkeypatch.delattr(json_bulk, "read_prompts")
    assert_read_alike(json.dumps(prompt).encode(), json.dumps(prompt, indent=1).encode())


@pytest.mark.parametrize("prompt", REGULAR)
def test_an_odd_value_anywhere_is_read_alike(prompt):
    regular = json.dumps(prompt).encode()
    for frame in with_a_hole(prompt):
        for value in ODD_VALUES:
            odd = json.dumps(frame).encode().replace(b'"HOLE"', value)
            assert_read_alike(regular, odd)
            assert_read_alike(odd, odd)


def test_an_empty_first_list_does_not_decide_a_fields_depth():
    for field in (b"wins", b"rankings", b"comparisons"):
        assert_read_alike(b'{"%b": []}' % field, b'{"%b": [1]}' % field, b'{"%b": ["a"]}' % field)


def test_forms_may_be_mixed():
    assert_read_alike(*(json.dumps(prompt).encode() for prompt in REGULAR))
