"""The null for prompts with few votes: a Markov chain reshuffles them, and keeps every score."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import nashduel as nd
from nashduel_service.engine.buckets import widths_for
from nashduel_service.engine.engine import Engine
from nashduel_service.engine.padding import batches
from nashduel_service.engine.threads import map_in_order
from nashduel_service.operations.misfit.nulls import fit_rewards, statistics
from nashduel_service.operations.misfit.observations import Observations
from nashduel_service.ragged import Floats, Ints, Segments

_ROUNDS_PER_BALLOT = 6
# The padded numbers of a prompt's ballots, of their places, and of its responses.
_BALLOT_BUCKETS = (5, 12, 32, 64), (3, 5, 8, 16, 32, 64), (16, 32, 128)
# The chains of one kernel call. They keep it under about a second.
_MAX_VOTE_CHAINS, _MAX_VOTE_CELLS = 96, 2**15
_RANKING_CHAINS, _MAX_CALL_NS = (128, 32, 8), 1.2e9


def chain_cost(data: Observations) -> Floats:
    """The estimated nanoseconds of one run of each prompt's chain. Infinite if it is too large."""
    m, k, n = _chain_shapes(data)
    of_rankings = np.where(n > 0, data.ballots * _ballot_cost(m, k), np.inf)
    return np.where(data.ranked, of_rankings, 2 * data.votes * n**2)


def _ballot_cost(ballots: Any, places: Any) -> Any:
    """The nanoseconds that each real ballot adds to a chain of this padded shape."""
    return _ROUNDS_PER_BALLOT * ballots * places * (50 + 4 * places)


def run_chains(engine: Engine, data: Observations, count: int, rng: np.random.Generator) -> Floats:
    """The statistics of the data and then of `count` replicates: shape (prompts, 1 + count, 3).

    Each chain runs once from the data, and then from that state (the hub) once for each replicate.
    Data and replicates are then exchangeable under the null, whether or not the chain has mixed
    (Besag and Clifford, 1989).
    """
    table = np.empty((len(data), 1 + count, 3))
    table[:, 0] = statistics(engine, data)
    # A batch runs for as long as its longest chain, so sort the prompts by length.
    order = np.lexsort((data.votes, data.ballots))
    shapes, shape = np.unique(_chain_shapes(data)[:, order], axis=1, return_inverse=True)
    generators = rng.spawn(shapes.shape[1])

    def fill(index: int) -> None:
        (m, k, n), prompts = shapes[:, index].tolist(), order[shape.ravel() == index]
        group = data.select(prompts)
        if m:
            replicates = _reshuffle_rankings(engine, group, (m, k, n), count, generators[index])
        else:
            replicates = _reshuffle_votes(engine, group, n, count, generators[index])
        rows = [statistics(engine, batch) for batch in replicates]
        table[prompts, 1:] = np.concatenate(rows).reshape(len(prompts), count, 3)

    # Each shape has programs of its own to compile. A service keeps its other cores for requests.
    list(map_in_order(fill, range(len(generators)), parallel=not engine.settings.serving))
    return table


def _chain_shapes(data: Observations) -> Ints:
    """Shape (3, prompts): the padded ballots, places and responses. All 0 if ballots are too large.

    A chain's random numbers depend on its shape, so the data alone must decide it. The engine's
    planner also considers what is cheap to compile.
    """
    longest = np.zeros(len(data), np.int64)
    np.maximum.at(longest, data.prompt_of_ballot, data.lengths)
    axes = zip(_BALLOT_BUCKETS, (data.ballots, longest, data.sizes), strict=True)
    shapes: Ints = np.array([np.append(sizes, 0)[np.searchsorted(sizes, x)] for sizes, x in axes])
    shapes *= shapes.all(axis=0) & data.ranked
    shapes[2] = np.where(data.ranked, shapes[2], widths_for(data.sizes))
    return shapes


def _reshuffle_votes(
    engine: Engine, data: Observations, n: int, count: int, rng: np.random.Generator
) -> Iterator[Observations]:
    """Batches of replicates, with `count` in a row for each prompt."""
    real = np.arange(n) < data.sizes[:, None]
    cells = real[:, :, None] & real[:, None]
    decisive = np.zeros(cells.shape, np.int32)
    decisive[cells] = np.rint(data.wins - data.ties / 2)
    rounds = decisive.sum(axis=(1, 2), dtype=np.int32)
    rows = max(1, min(_MAX_VOTE_CHAINS, _MAX_VOTE_CELLS // n**2))
    run = _chain_runner(engine, nd.misfit.reshuffle_votes, data, count, rows, rng)

    hub = run(decisive, rounds)
    for copies, own in data.copies(count):
        yield replace(copies, wins=run(hub[own], rounds[own])[cells[own]] + copies.ties / 2)


def _reshuffle_rankings(
    engine: Engine,
    data: Observations,
    shape: tuple[int, int, int],
    count: int,
    rng: np.random.Generator,
) -> Iterator[Observations]:
    """Batches of replicates, with `count` in a row for each prompt."""
    (m, k, n), ballot = shape, data.places.owner
    places = data.prompt_of_ballot[ballot], Segments(data.ballots).place[ballot], data.places.place
    order, tiers = np.full((2, len(data), m, k), -1, np.int32)
    order[places], tiers[places] = data.response, data.tier
    start = np.zeros((len(data), n), np.float32)
    start[data.responses.owner, data.responses.place] = fit_rewards(engine, data, prior=1.0)
    rounds = (_ROUNDS_PER_BALLOT * data.ballots).astype(np.int32)
    # For one prompt of this shape: the time of `draw_hidden`, and of the slower of the two kernels.
    drawing = 280 * m * k * (4 * k + n)
    nanoseconds = max(drawing, m * _ballot_cost(m, k))
    rows = next((x for x in _RANKING_CHAINS if x * nanoseconds <= _MAX_CALL_NS), 1)
    run = _chain_runner(engine, nd.misfit.reshuffle_rankings, data, count, rows, rng)

    # Unlike the chain, this kernel spends as long on padding as on prompts.
    fewest = min(x for x in (rows, *_RANKING_CHAINS) if x >= min(rows, len(data)))
    engine = engine.expecting(max(len(data), fewest) * drawing / 1e9)
    drawn = [
        engine.call(nd.misfit.draw_hidden, _keys(rng), *batch)
        for batch in batches(fewest, order, tiers, start, fill=-1)
    ]
    order, rewards = (np.concatenate(x)[: len(data)] for x in zip(*drawn, strict=True))
    hub = run(order, tiers, rewards, rounds)
    for copies, own in data.copies(count):
        ends = run(hub[own], tiers[own], rewards[own], rounds[own])
        yield copies.with_responses(ends[ends >= 0].astype(np.int64))


def _chain_runner(
    engine: Engine,
    chain: Callable[..., Any],
    data: Observations,
    count: int,
    rows: int,
    rng: np.random.Generator,
) -> Callable[..., Any]:
    """Runs one chain for each row of its arrays, `rows` at a time, for `count` replicates."""
    engine = engine.expecting((1 + count) * chain_cost(data).sum() / 1e9)

    def run(*arrays: Any) -> Any:
        # Padding has −1 rounds, and so does nothing.
        padded = batches(rows, *arrays, fill=-1)
        ends = [engine.call_batched(chain, _keys(rng, rows), *batch) for batch in padded]
        return np.concatenate(ends)[: len(arrays[0])]

    return run


def _keys(rng: np.random.Generator, *shape: int) -> Any:
    """Raw JAX keys, made on the host so that nothing is compiled for them."""
    return rng.integers(2**32, size=(*shape, 2), dtype=np.uint32)
