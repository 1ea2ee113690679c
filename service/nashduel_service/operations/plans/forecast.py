"""What planned votes are expected to gain, by simulation.

Each trial draws a prompt's true preferences from the posterior, casts the votes by them, and
estimates again as `targets` will. The forecast is therefore as right as the posterior is.
"""

from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

import nashduel as nd
from nashduel import planning
from nashduel_service.data.batch import Batch
from nashduel_service.engine.compute import Chunk, PerPair
from nashduel_service.operations.plans.allocation import Select
from nashduel_service.operations.plans.evidence import Evidence, Pairs, distinct
from nashduel_service.ragged import Floats, Ints, Segments
from nashduel_service.schemas.estimates import CLEAR_WINNER
from nashduel_service.schemas.plans import Forecast

TRIAL_CELLS = 2**17
"""The matrix cells of all trials, unless that leaves too few or the input is far larger."""
FEWEST_TRIALS, _MOST_TRIALS = 16, 1024
# With so many votes a pair, the posterior's target is that of the preferences themselves.
_MANY_VOTES = 1e4


class _Estimate(NamedTuple):
    chance: Floats
    """That each prompt's likeliest response is the best."""
    target: Floats


def forecast_gains(
    select: Select,
    prompts: Ints,
    sizes: Ints,
    chance: Floats,
    pairs: Pairs,
    rng: np.random.Generator,
) -> dict[str, Forecast]:
    """The forecasts of `PlanSummary`, by name.

    Args:
        select: Reads the prompts.
        prompts: The numbers of those that have several responses.
        sizes: Each one's number of responses.
        chance: For each, the chance today that its likeliest response is the best.
        pairs: The plan.
        rng: The source of all draws.
    """
    cells = max(TRIAL_CELLS, int(sizes @ sizes) // 4)
    trials = int(np.clip(cells // np.mean(sizes**2), FEWEST_TRIALS, _MOST_TRIALS))
    planned, share = np.unique(pairs.prompt), len(pairs.prompt) / len(prompts)
    # With fewer votes than prompts, random votes reach that share of the prompts, with one each.
    start, at_random = _simulate(select, _sample(prompts, trials, rng), max(share, 1), rng)
    # The three measures, here and below: clear winners, right winners, and the target's error.
    now = np.array([np.mean(chance >= CLEAR_WINNER), chance.mean(), start[2]])
    change = np.zeros(3)
    if len(planned):
        before, after = _simulate(select, _sample(planned, trials, rng), pairs, rng)
        change = (after - before) * len(planned) / len(prompts)
    later = np.clip([now + change, now + (at_random - start) * min(share, 1)], 0, 1)
    # An expected chance of being right cannot fall with more votes, though a simulated one can.
    later[:, 1], later[:, 2] = later[:, 1].clip(min=now[1]), later[:, 2].clip(max=now[2])
    table = np.vstack([now, later]).T * [[len(prompts)], [1], [1]]
    names = "clear_winners", "right_winners", "target_error"
    return {
        name: Forecast(**dict(zip(Forecast.model_fields, row, strict=True)))
        for name, row in zip(names, table.round(4).tolist(), strict=True)
    }


def _sample(prompts: Ints, trials: int, rng: np.random.Generator) -> Ints:
    """Each prompt equally often, or else some of them once."""
    if len(prompts) <= trials:
        return prompts.repeat(trials // len(prompts))
    return np.sort(rng.choice(prompts, trials, replace=False))


def _simulate(
    select: Select, sample: Ints, votes: Pairs | float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The three measures' means over the sample, before the votes and after them.

    `votes` is a plan, or else the mean number of random votes that each prompt gets.
    """
    totals = np.zeros((2, 3))
    # Each trial has a generator of its own, so that it does not matter which chunk it is in.
    generators = iter(rng.spawn(len(sample)))
    for evidence in select(sample):
        own = list(islice(generators, len(evidence.batch)))
        sizes = evidence.batch.sizes
        noise = np.concatenate([x.standard_normal(n * n) for x, n in zip(own, sizes, strict=True)])
        before, truth = evidence.map(partial(_draw, evidence), matrices={"noise": noise})
        target = evidence.map(_estimate, truth * _MANY_VOTES).target
        wins = evidence.wins + _cast_votes(evidence.batch, votes, truth, own)
        for total, found in zip(totals, (before, evidence.map(_estimate, wins)), strict=True):
            error = np.abs(found.target - target).sum() / 2
            total += np.count_nonzero(found.chance >= CLEAR_WINNER), found.chance.sum(), error
    return totals[0] / len(sample), totals[1] / len(sample)


def _cast_votes(
    batch: Batch, votes: Pairs | float, truth: Floats, generators: list[np.random.Generator]
) -> Floats:
    """The wins that `votes` add to each prompt's matrix, if `truth` is its preferences."""
    planned = _planned(votes, batch.index, batch.sizes) if isinstance(votes, Pairs) else votes
    wins, askable = np.zeros(len(truth)), distinct(batch)
    matrices, responses = Segments(batch.sizes**2).slices(), batch.responses.segments.slices()
    for rng, cells, own in zip(generators, matrices, responses, strict=True):
        upper = np.triu(np.outer(askable[own], askable[own]), 1)
        if isinstance(planned, np.ndarray):
            counts = (planned[cells] * upper.ravel()).astype(np.int64)
        else:
            counts = rng.multinomial(int(planned + rng.random()), upper.ravel() / upper.sum())
        won = rng.binomial(counts, truth[cells])
        wins[cells] = won + (counts - won).reshape(upper.shape).T.ravel()
    return wins


def _planned(votes: Pairs, prompts: Ints, sizes: Ints) -> Floats:
    """The matrices of planned votes. A prompt is counted once, however many trials repeat it."""
    once, first, copies = np.unique(prompts, return_index=True, return_inverse=True)
    return votes.of(once).matrices(sizes[first])[Segments(sizes[first] ** 2).elements(copies)]


def _estimate(_: Chunk, posterior: nd.Posterior) -> _Estimate:
    assert posterior.uncertainty is not None
    return _Estimate(
        np.max(posterior.uncertainty.chance_best, axis=1), np.asarray(posterior.target)
    )


def _draw(evidence: Evidence, chunk: Chunk, posterior: nd.Posterior) -> tuple[_Estimate, Any]:
    arguments = posterior.p, chunk.wins, chunk.vectors["noise"], *evidence.model(chunk)
    truth: Any = evidence.engine.call_batched(planning.draw_preferences, *arguments)
    return _estimate(chunk, posterior), PerPair(truth)
