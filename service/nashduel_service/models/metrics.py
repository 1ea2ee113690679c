"""How well log-odds predict labels. Every figure is weighted by the pairs' weights."""

import numpy as np
from pydantic import BaseModel, Field

from nashduel_service.ragged import Floats, Ints

_BINS = 5


class Bin(BaseModel):
    """The pairs whose favourite got a probability in one tenth of the range from ½ to 1."""

    pairs: int
    predicted: float
    observed: float


class Metrics(BaseModel):
    pairs: int
    accuracy: float | None = Field(description="Over the pairs whose label is not a tie.")
    log_loss: float
    log_loss_stderr: float | None = Field(description="With the pairs of a prompt as one draw.")
    calibration_error: float
    calibration: list[Bin]


def measure(log_odds: Floats, label: Floats, weight: Floats, unit: Ints) -> Metrics:
    """From the side of the model's favourite, so that swapping a pair's sides changes nothing."""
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
    return Metrics(
        pairs=len(lead),
        accuracy=np.average(right[decided], weights=weight[decided]) if decided.any() else None,
        log_loss=share @ loss,
        log_loss_stderr=np.sqrt(len(errors) * errors.var(ddof=1)) if len(errors) > 1 else None,
        calibration_error=np.abs(np.bincount(place, share * (predicted - won))).sum(),
        calibration=bins,
    )
