"""Fits a head to labelled pairs, and stops at the epoch that does best on held-out ones.

Each epoch weakens an L2 penalty: first that of the linear term, which trains alone, and then that
of the rest. So the head starts as a tuned logistic regression, and leaves it only for a clear gain.

One copy of the head trains on everything, and beside it one copy for each fold trains without that
fold. The folds choose the epoch together, which one small split does badly, and no pair is lost to
the head that is returned.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import numpy as np
from flax import nnx
from jax.typing import ArrayLike
from numpy.typing import NDArray

from nashduel.models import _descent
from nashduel.models._descent import BATCH, Pairs, Scores, State
from nashduel.models.heads import RewardHead

Head = TypeVar("Head", bound=RewardHead)

_LINEAR_PENALTIES, _OTHER_PENALTIES = (100, 5e-5), (0.5, 2e-5)
_LINEAR_SHARE = 3 / 8
# An epoch of few pairs goes over them several times, so that it can settle at its penalty.
_FEWEST_STEPS = 32
_SAMPLE = 1024
# A stage ends once it has overfitted for this many epochs, and by this many nats.
_PATIENCE, _OVERFITTED = 3, 5e-3
_STANDARD_ERRORS, _MANY_PROMPTS = 2, 10


class Fit(NamedTuple, Generic[Head]):
    head: Head
    log_odds: NDArray[np.float32]
    """For each pair, from the copy that held it out; NaN for a pair in no fold."""
    losses: list[float]
    """The held-out log loss before training, and after each epoch."""
    best_epoch: int


class _Point(NamedTuple):
    epoch: int
    penalty: float
    state: State
    scores: Scores

    @property
    def loss(self) -> float:
        return float(self.scores.held_out)


def fit(
    head: Head,
    pairs: Pairs,
    fold: ArrayLike,
    *,
    seed: int = 0,
    max_epochs: int = 60,
    learning_rate: float = 0.06,
    watch: Callable[[int, float], None] = lambda *_: None,
) -> Fit[Head]:
    """Train a copy of a new `head`. `fold` is each pair's fold from 0, or −1 for none.

    Keep the pairs of a prompt in one fold. `watch` takes each epoch and its held-out log loss.
    """
    fold = np.asarray(fold)
    held_out = np.flatnonzero(fold >= 0)
    if not pairs.weight[held_out].sum() > 0:
        raise ValueError("no pair with any weight is in a fold, so nothing could stop the training")
    head = nnx.clone(head)
    head.responses.adapt(pairs.responses)
    head.prompts.adapt(pairs.prompts)
    graph, parameters, *scalers = nnx.split(head, nnx.Param, ...)
    data = jax.device_put(_descent.in_float32(pairs))
    random = np.random.default_rng(seed)
    shape = max(_FEWEST_STEPS, math.ceil(len(fold) / BATCH)), BATCH
    rate = learning_rate / math.sqrt(pairs.responses.shape[1])
    losses: list[float] = []

    def visit(state: State, penalty: float) -> _Point:
        scores = jax.device_get(_descent.score(graph, scalers, state.average, data, fold, held_out))
        losses.append(float(scores.held_out))
        watch(len(losses) - 1, losses[-1])
        return _Point(len(losses) - 1, penalty, state, scores)

    def descend(origin: _Point, path: NDArray[np.floating], linear: bool) -> _Point:
        best, point, rises = origin, origin, 0
        rates = np.array([rate, 0 if linear else rate], np.float32)
        for penalty in path.tolist():
            penalties = np.array([penalty, 0] if linear else [origin.penalty, penalty], np.float32)
            batches = np.resize(random.permutation(len(fold)), shape)
            state = _descent.epoch(
                graph, scalers, point.state, data, fold, batches, rates, penalties
            )
            last, point = point, visit(state, penalty)
            best = point if point.loss < best.loss else best
            rises = rises + 1 if _overfits(point.scores, last.scores) else 0
            if rises >= _PATIENCE and point.loss > best.loss + _OVERFITTED:
                break
        return best

    # The last copy's number is no fold's, so it trains on every pair.
    untrained = visit(_descent.start(parameters, int(fold.max()) + 2), _LINEAR_PENALTIES[0])
    first = math.ceil(max_epochs * _LINEAR_SHARE)
    linear = descend(untrained, np.geomspace(*_LINEAR_PENALTIES, first), linear=True)
    # A product of terms along the embeddings' longest axis needs the strongest penalty.
    strongest = _OTHER_PENALTIES[0] * _dominance(pairs.responses)
    path = np.geomspace(strongest, _OTHER_PENALTIES[1], max_epochs - first)
    full = descend(linear, path, linear=False)
    gain = pairs.weight[held_out] * (linear.scores.losses - full.scores.losses)
    best = full if _is_clear(gain, pairs.prompt[held_out]) else linear

    log_odds = np.full(len(fold), np.nan, np.float32)
    log_odds[held_out] = best.scores.log_odds
    trained = jax.device_put(jax.tree.map(lambda x: np.asarray(x)[-1], best.state.average))
    return Fit(nnx.merge(graph, trained, *scalers), log_odds, losses, best.epoch)


def _dominance(embeddings: NDArray[np.floating]) -> float:
    """The variance along the longest axis, over the mean of all axes."""
    sample = embeddings[:: math.ceil(len(embeddings) / _SAMPLE)].astype(float)
    sample -= sample.mean(axis=0)
    total = np.sum(sample**2)
    return float(np.linalg.norm(sample, 2) ** 2 * sample.shape[1] / total) if total else 1.0


def _is_clear(gain: NDArray[np.floating], prompt: NDArray[np.integer]) -> bool:
    """Whether gains sum to more than luck. A prompt's pairs are one draw, if prompts are many."""
    _, draw, counts = np.unique(prompt, return_inverse=True, return_counts=True)
    errors = gain - gain.mean()
    errors = np.bincount(draw, errors) if len(counts) >= _MANY_PROMPTS else errors
    return bool(gain.sum() > _STANDARD_ERRORS * np.linalg.norm(errors))


def _overfits(now: Scores, last: Scores) -> bool:
    """Worse on held-out pairs, though better on its own. A strong penalty makes both worse."""
    return bool(now.held_out > last.held_out and now.trained < last.trained)
