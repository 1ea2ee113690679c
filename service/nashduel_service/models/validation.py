"""Holds pairs out of training, and measures how well a head predicts them.

Whole prompts are held out, since a response that was trained on would make the model look better.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nashduel_service.errors import Fault, InputError
from nashduel_service.ragged import Flags, Floats, Ints

SplitBy = Literal["prompt", "group", "row"]

_FOLDS = 5
_BINS = 5
# Each fold costs a copy of the head, and this many pairs choose an epoch well enough.
_ENOUGH_PAIRS = 5000


class Split(NamedTuple):
    """One entry a pair."""

    by: SplitBy
    unit: Ints
    """The pairs of a unit stay together."""
    test: Flags
    fold: Ints
    """−1 for a pair in no fold."""


def split(prompt: Ints, a: Ints, b: Ints, test_share: float, seed: int, every_fold: bool) -> Split:
    """Split pairs into a test set and up to five folds.

    An input that is all one prompt is split into groups that share no response, or else by row.

    Args:
        prompt: Each pair's prompt, numbered from 0.
        a: Each pair's first response, numbered from 0.
        b: Its second.
        test_share: The share of the units to test on.
        seed: Of the shuffle.
        every_fold: Whether out-of-fold predictions are wanted. If not, or if the split is by row,
            a large input gets only as many folds as it takes to choose an epoch.
    """
    by, unit = _units(prompt, a, b)
    units = int(unit.max()) + 1
    if units < 2:
        raise InputError("has one pair, which leaves none to validate on; give more")
    tested = math.ceil(test_share * units)
    if units - tested < 2:
        message = f"leaves {units - tested} of the {units} {by}s, and training needs 2; lower it"
        raise InputError(Fault(message, "test_share"))
    place = np.random.default_rng(seed).permutation(units)[unit] - tested
    fold = np.where(place < 0, -1, place % _FOLDS)
    if by == "row" or not every_fold:
        last = np.bincount(fold[fold >= 0]).cumsum().searchsorted(_ENOUGH_PAIRS)
        fold[fold > last] = -1
    return Split(by, unit, place < 0, fold)


def _units(prompt: Ints, a: Ints, b: Ints) -> tuple[SplitBy, Ints]:
    if prompt.any():
        return "prompt", prompt
    size = max(a.max(), b.max()) + 1
    compared = coo_array((np.ones(len(a)), (a, b)), shape=(size, size))
    component = connected_components(compared, directed=False)[1]
    _, group, sizes = np.unique(component[a], return_inverse=True, return_counts=True)
    # Holding out a group with most of the pairs would leave too few to learn from.
    if 2 * sizes.max() <= len(a):
        return "group", group
    return "row", np.arange(len(a))


class Bin(BaseModel):
    """The pairs whose favourite got a probability in one tenth of the range from ½ to 1."""

    pairs: int
    predicted: float
    observed: float


class Evaluation(BaseModel):
    pairs: int
    accuracy: float | None = Field(description="Over the pairs whose label is not a tie.")
    log_loss: float
    log_loss_stderr: float | None = Field(description="With the pairs of a prompt as one draw.")
    calibration_error: float
    calibration: list[Bin]


def measure(log_odds: Floats, label: Floats, weight: Floats, unit: Ints) -> Evaluation:
    """Score predictions from the favourite's side, so that swapping a pair changes nothing.

    Args:
        log_odds: For each pair, that its first response is the better.
        label: The observed probability of the same.
        weight: Each pair's weight in every figure.
        unit: The pairs of a unit count as one draw in the standard error.
    """
    lead, share = np.abs(log_odds.astype(float)), weight / weight.sum()
    won = np.select([log_odds > 0, log_odds < 0], [label, 1 - label], 0.5)
    loss = np.logaddexp(0, -lead) + (1 - won) * lead
    decided = label != 0.5
    right = (np.sign(won - 0.5) + 1) / 2

    predicted = 1 / (1 + np.exp(-lead))
    place = np.minimum(((2 * predicted - 1) * _BINS).astype(int), _BINS - 1)
    bins = [
        Bin(
            pairs=inside.sum(),
            predicted=np.average(predicted[inside], weights=weight[inside]),
            observed=np.average(won[inside], weights=weight[inside]),
        )
        for inside in place == np.unique(place)[:, None]
    ]
    errors = np.bincount(np.unique(unit, return_inverse=True)[1], share * (loss - share @ loss))
    return Evaluation(
        pairs=len(lead),
        accuracy=np.average(right[decided], weights=weight[decided]) if decided.any() else None,
        log_loss=share @ loss,
        log_loss_stderr=np.sqrt(len(errors) * errors.var(ddof=1)) if len(errors) > 1 else None,
        calibration_error=np.abs(np.bincount(place, share * (predicted - won))).sum(),
        calibration=bins,
    )
