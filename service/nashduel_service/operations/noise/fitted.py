"""Nulls that take the rewards as known: for prompts with many votes, and for equal rewards."""

from typing import Any

import numpy as np

import nashduel as nd
from nashduel_service.engine.compute import Chunk, compute
from nashduel_service.operations.noise.design import Design
from nashduel_service.operations.noise.statistics import cycles, fit_rewards, measure
from nashduel_service.operations.noise.tails import Evidence, from_moments, from_simulation
from nashduel_service.ragged import Floats

# Cells to draw votes for, and pairs of places to rank, over all replicates, if that is enough.
_CELLS_DRAWN = 2**16
_PAIRS_RANKED = 2**24
_CALIBRATIONS = 3
# Keeps the rewards finite, and is undone by the calibration.
_PRIOR = 0.1


def of_votes(design: Design, rng: np.random.Generator) -> Evidence:
    """The deviance's moments by formula, and cycles from a few draws."""
    draws = int(np.clip(_CELLS_DRAWN // len(design.wins), 1, 64))

    def kernels(chunk: Chunk) -> Any:
        ties = chunk.vectors["ties"]
        decisive = chunk.wins - ties / 2
        *moments, p = nd.misfit.noise_floor(decisive, ties)
        drawn = (_draw_votes(decisive, np.asarray(p), rng) + ties / 2 for _ in range(draws))
        noise = np.mean([cycles(wins.astype(ties.dtype), chunk.mask) for wins in drawn], axis=0)
        return moments, cycles(chunk.wins, chunk.mask), list(noise)

    moments, observed, noise = compute(
        kernels, design.responses, design.wins, {}, matrices={"ties": design.ties}
    )
    return from_moments(moments, np.stack(observed, -1), np.stack(noise, -1), design.votes_a_pair)


def of_rankings(design: Design, rng: np.random.Generator) -> Evidence:
    """Plackett–Luce rankings, with each ballot's own responses and pattern of ties."""
    count = int(
        np.clip(_PAIRS_RANKED // (design.lengths @ design.lengths + len(design.wins)), 19, 199)
    )
    rewards = _calibrate(design, max(1, count // 16), rng)
    rows = [
        measure(_draw_rankings(copies, rewards[design.responses.elements(own)], rng))
        for copies, own in design.copies(count)
    ]
    table = np.concatenate(rows).reshape(len(design), count, -1)
    return from_simulation(measure(design), table, design.votes_a_pair)


def with_equal_rewards(design: Design, count: int, rng: np.random.Generator) -> Floats:
    """The cyclic triples of `count` replicates of prompts without ties: (prompts, count)."""

    def triples(copies: Design) -> Any:
        def kernels(chunk: Chunk) -> Any:
            wins = chunk.wins if ranked else _draw_votes(chunk.wins, 0.5, rng)
            return cycles(wins.astype(chunk.wins.dtype), chunk.mask)[0]

        if ranked := bool(copies.ballots.any()):
            copies = _draw_rankings(copies, np.zeros(copies.sizes.sum()), rng)
        return compute(kernels, copies.responses, copies.wins, {})

    rows = [triples(copies) for copies, _ in design.copies(count)]
    return np.concatenate(rows, dtype=float).reshape(len(design), count)


def _calibrate(design: Design, count: int, rng: np.random.Generator) -> Floats:
    """Rewards whose simulated ballots, ties and all, get the fit that the data got."""
    observed, owner = fit_rewards(design, _PRIOR), design.responses.owner

    def simulate(rewards: Floats) -> tuple[Floats, Floats]:
        sums = np.zeros((2, len(rewards)))
        for copies, own in design.copies(count):
            responses = design.responses.elements(own)
            refit = fit_rewards(_draw_rankings(copies, rewards[responses], rng), _PRIOR)
            sums += [np.bincount(responses, x, len(rewards)) for x in (refit, refit**2)]
        return sums[0] / count, sums[1] / count

    rewards = observed
    for _ in range(_CALIBRATIONS):
        rewards = rewards + observed - simulate(rewards)[0]
    # An estimate is more spread out than the truth. A refit's squares are those that equal rewards
    # would give, plus a part that grows with the square of the scale.
    wanted = np.bincount(owner, observed**2)
    floor, got = (np.bincount(owner, simulate(x)[1]) for x in (0 * rewards, rewards))
    share = np.divide(wanted - floor, got - floor, out=np.zeros_like(got), where=got > floor)
    most = np.divide(wanted, got, out=np.ones_like(got), where=got > 0).clip(min=1)
    scale: Floats = np.sqrt(share.clip(0, most))
    return rewards * scale[owner]


def _draw_votes(wins: Any, p: Any, rng: np.random.Generator) -> Any:
    votes = np.triu(wins + wins.swapaxes(1, 2)).clip(max=2**62).astype(np.int64)
    won = rng.binomial(votes, p)
    return won + (votes - won).swapaxes(1, 2)


def _draw_rankings(design: Design, rewards: Floats, rng: np.random.Generator) -> Design:
    ballot = design.places.owner
    own = rewards[design.responses.starts[design.prompt_of_ballot][ballot] + design.response]
    utility = own - np.log(rng.standard_exponential(len(own)))
    # One sort ranks every ballot, since no utility moves a place out of its own.
    return design.reranked(design.response[np.argsort(ballot - utility / (1 + abs(utility)) / 2)])
