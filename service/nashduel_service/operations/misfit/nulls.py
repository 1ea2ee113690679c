"""The null distributions: what the statistics would be if a reward model were true.

With many votes, the fitted rewards can stand in for the true ones (`fit_votes`, `fit_rankings`).
With few they cannot, and `chains` gives the null.
"""

from functools import partial
from typing import Any

import numpy as np

import nashduel as nd
from nashduel_service.engine.compute import Chunk, PerPair
from nashduel_service.engine.engine import Engine
from nashduel_service.operations.misfit.observations import Observations
from nashduel_service.operations.misfit.p_values import PromptTests, from_bootstrap, from_moments
from nashduel_service.ragged import Floats, Ints, Segments

# Budgets that set the number of replicates of a fitted null.
_MAX_DRAWN_CELLS = 2**16
_MAX_RANKED_PAIRS = 2**24
_CALIBRATION_STEPS = 3
# Keeps the fitted rewards finite. Calibration then removes its bias.
_WEAK_PRIOR = 0.1


def statistics(engine: Engine, data: Observations) -> Floats:
    """Shape (prompts, 3): misspecification, cyclic triples, and whether there is a cycle."""

    def solve(chunk: Chunk) -> list[Any]:
        fitted = engine.call_batched(nd.bradley_terry, chunk.wins, 0.0, chunk.mask)
        return [fitted.misspecification, *_cycles_of(engine, chunk)]

    return np.stack(engine.map_prompts(solve, data.responses, data.wins, {}), axis=-1, dtype=float)


def fit_rewards(engine: Engine, data: Observations, prior: float) -> Floats:
    """The Bradley–Terry reward of every response."""

    def solve(chunk: Chunk) -> Any:
        return engine.call_batched(nd.bradley_terry, chunk.wins, prior, chunk.mask).rewards

    rewards: Floats = engine.map_prompts(solve, data.responses, data.wins, {})
    return rewards


def _cycles(engine: Engine, sizes: Ints, wins: Floats) -> Floats:
    """The last two `statistics` alone."""
    columns = engine.map_prompts(partial(_cycles_of, engine), Segments(sizes), wins, {})
    return np.stack(columns, axis=-1, dtype=float)


def _cycles_of(engine: Engine, chunk: Chunk) -> list[Any]:
    p, observed = engine.call_batched(nd.preferences, chunk.wins, chunk.mask, "tie")
    structure = engine.call_batched(nd.tournament, p, observed, chunk.mask)
    return [structure.cyclic_triples, structure.has_cycle]


def fit_votes(engine: Engine, data: Observations, rng: np.random.Generator) -> PromptTests:
    """Test prompts of votes. The deviance's moments have a formula, and cycles are simulated."""
    draws = int(np.clip(_MAX_DRAWN_CELLS // len(data.wins), 1, 64))

    def solve(chunk: Chunk) -> Any:
        ties = chunk.vectors["ties"]
        *moments, p = engine.call_batched(nd.misfit.noise_floor, chunk.wins - ties / 2, ties)
        return moments, PerPair(np.asarray(p))

    moments, p = engine.map_prompts(solve, data.responses, data.wins, {}, {"ties": data.ties})
    wins = np.concatenate([data.wins, *(data.redrawn_wins(p, rng) for _ in range(draws))])
    cycles = _cycles(engine, np.tile(data.sizes, 1 + draws), wins).reshape(1 + draws, -1, 2)
    return from_moments(moments, cycles[0], cycles[1:].mean(axis=0), data.votes_per_pair)


def fit_rankings(engine: Engine, data: Observations, rng: np.random.Generator) -> PromptTests:
    """Test prompts of ballots by a parametric bootstrap from Plackett–Luce."""
    pairs = data.lengths @ data.lengths + len(data.wins)
    count = int(np.clip(_MAX_RANKED_PAIRS // pairs, 19, 199))
    rewards = calibrated_rewards(engine, data, max(1, count // 16), rng)
    rows = [
        statistics(engine, _draw_rankings(copies, rewards[data.responses.elements(originals)], rng))
        for copies, originals in data.copies(count)
    ]
    table = np.concatenate(rows).reshape(len(data), count, -1)
    return from_bootstrap(statistics(engine, data), table, data.votes_per_pair)


def calibrated_rewards(
    engine: Engine, data: Observations, count: int, rng: np.random.Generator
) -> Floats:
    """Plackett–Luce rewards whose simulated ballots get the same Bradley–Terry fit as the data."""
    observed, owner = fit_rewards(engine, data, _WEAK_PRIOR), data.responses.owner

    def refit(rewards: Floats) -> tuple[Floats, Floats]:
        """The mean and the mean square of the fits to `count` simulations."""
        sums = np.zeros((2, len(rewards)))
        for copies, originals in data.copies(count):
            responses = data.responses.elements(originals)
            fitted = fit_rewards(
                engine, _draw_rankings(copies, rewards[responses], rng), _WEAK_PRIOR
            )
            sums += [np.bincount(responses, x, len(rewards)) for x in (fitted, fitted**2)]
        return sums[0] / count, sums[1] / count

    rewards = observed
    for _ in range(_CALIBRATION_STEPS):
        rewards = rewards + observed - refit(rewards)[0]
    # Estimates are more spread out than the truth, so scale them down. A refit's sum of squares is
    # what equal rewards would give, plus a part that is proportional to the squared scale.
    wanted = np.bincount(owner, observed**2)
    floor, got = (np.bincount(owner, refit(x)[1]) for x in (0 * rewards, rewards))
    share = np.divide(wanted - floor, got - floor, out=np.zeros_like(got), where=got > floor)
    most = np.divide(wanted, got, out=np.ones_like(got), where=got > 0).clip(min=1)
    scale: Floats = np.sqrt(share.clip(0, most))
    return rewards * scale[owner]


def triples_of_equal_rewards(
    engine: Engine, data: Observations, triples: Floats, count: int, rng: np.random.Generator
) -> Floats | None:
    """The observed cyclic `triples` in column 0, then `count` replicates with equal rewards.

    With few votes per pair, the scores that a chain keeps almost determine the cycles, so a chain
    cannot detect too many. Equal rewards give the most cycles of any reward model, provided that
    all compared pairs have the same votes and no ties. Only such prompts get a row, if any.
    """
    votes = data.wins + data.transposed(data.wins)
    uneven = (votes > 0) & (votes != data.votes_per_pair[data.matrices.owner])
    balanced = data.total(uneven | (data.ties > 0)) == 0
    partial = data.lengths != data.sizes[data.prompt_of_ballot]
    balanced[data.prompt_of_ballot[partial]] = False
    if not balanced.any():
        return None

    def simulate(copies: Observations) -> Floats:
        if copies.ballots.any():
            wins = _draw_rankings(copies, np.zeros(copies.sizes.sum()), rng).wins
        else:
            wins = copies.redrawn_wins(0.5, rng)
        return _cycles(engine, copies.sizes, wins)[:, 0]

    table = np.empty((len(data), 1 + count))
    table[:, 0] = triples
    for group in (balanced & data.ranked, balanced & ~data.ranked):
        if group.any():
            rows = [simulate(copies) for copies, _ in data.where(group).copies(count)]
            table[group, 1:] = np.concatenate(rows).reshape(-1, count)
    of_balanced: Floats = table[balanced]
    return of_balanced


def _draw_rankings(data: Observations, rewards: Floats, rng: np.random.Generator) -> Observations:
    """Plackett–Luce ballots that keep each ballot's responses and its pattern of ties."""
    ballot = data.places.owner
    own = rewards[data.responses.starts[data.prompt_of_ballot][ballot] + data.response]
    utility = own - np.log(rng.standard_exponential(len(own)))
    # Utilities are squashed into (−½, ½), so that one sort orders every ballot within itself.
    return data.with_responses(data.response[np.argsort(ballot - utility / (1 + abs(utility)) / 2)])
