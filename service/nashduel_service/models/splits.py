"""Holds out whole prompts, since a response that was trained on would flatter the model."""

import math
from typing import Literal, NamedTuple

import numpy as np

from nashduel_service.errors import Fault, InputError
from nashduel_service.ragged import Flags, Ints

_FOLDS = 5
# Each fold costs a copy of the head, and this many pairs choose an epoch well enough.
_ENOUGH_PAIRS = 5000


class Split(NamedTuple):
    """One entry a pair."""

    by: Literal["prompt", "row"]
    unit: Ints
    """The pairs of a unit stay together."""
    test: Flags
    fold: Ints
    """−1 for a pair in no fold."""


def split(prompt: Ints, test_share: float, seed: int) -> Split:
    """`prompt` is numbered from 0. An input that is all one prompt can only be split by row."""
    by: Literal["prompt", "row"] = "prompt" if prompt.any() else "row"
    unit = prompt if by == "prompt" else np.arange(len(prompt))
    units = int(unit.max()) + 1
    if units < 2:
        raise InputError("has one pair, which leaves none to validate on; give more")
    tested = math.ceil(test_share * units)
    if units - tested < 2:
        message = f"leaves {units - tested} of the {units} {by}s, and training needs 2; lower it"
        raise InputError(Fault(message, "test_share"))
    place = np.random.default_rng(seed).permutation(units)[unit] - tested
    fold = np.where(place < 0, -1, place % _FOLDS)
    last = np.bincount(fold[fold >= 0]).cumsum().searchsorted(_ENOUGH_PAIRS)
    return Split(by, unit, place < 0, np.where(fold <= last, fold, -1))
