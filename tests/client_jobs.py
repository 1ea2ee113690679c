"""Jobs for the client's tests, and what it means for two answers to agree."""

import random

import pytest


def ranked_prompts(count, responses):
    """Five random rankings each, of one of these numbers of responses."""
    draw = random.Random(0)

    def prompt(index):
        names = [f"r{place}" for place in range(draw.choice(responses))]
        return {"id": f"p{index}", "rankings": [draw.sample(names, len(names)) for _ in range(5)]}

    return list(map(prompt, range(count)))


def assert_same(given, expected):
    """Equal, in order, but for rounding."""
    if isinstance(expected, dict):
        assert list(given) == list(expected)
        given, expected = list(given.values()), list(expected.values())
    if isinstance(expected, list):
        for mine, theirs in zip(given, expected, strict=True):
            assert_same(mine, theirs)
    else:
        assert given == expected or given == pytest.approx(expected, abs=1e-7)
