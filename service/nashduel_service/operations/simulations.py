"""`/v1/simulations`: how often random labellers give a winner or a cycle, beside the theory."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np

import nashduel as nd
from nashduel.simulate import Measure, Population, theory
from nashduel_service.data.budget import Cost
from nashduel_service.engine.buckets import width_for
from nashduel_service.engine.device import HOST
from nashduel_service.engine.engine import Engine
from nashduel_service.engine.padding import bucket, pad
from nashduel_service.operations.common.operation import WholeOperation
from nashduel_service.schemas.options import refuse
from nashduel_service.schemas.simulations import (
    MAX_GROUPS,
    Basis,
    Estimate,
    Simulation,
    SimulationRequest,
    Simulations,
)

Progress = Callable[[float], None]
"""Takes the cost of each step as it ends."""

# From this many labellers on, the limits for infinitely many are close enough to show.
_MANY_LABELLERS = 20

# Costs are in the time that `analyze` takes for one matrix cell.
_SECONDS_PER_CELL = 1.5e-7
_COST_PER_POINT = 2**16
_UTILITY_COST, _VOTE_COST = 1 / 100, 1 / 200
_NON_UNIFORM_SLOWDOWN = 15
_MAX_BATCH_COST = 2**22

# Kernels are compiled only for these sizes and sets of measures, whatever a request asks for.
_BATCH_SIZES = (2**16, 2**12, 2**8, 2**4, 4, 1)
_LABELLERS = (3, 4, 5, 8, *(2**k for k in range(4, 15)))
_REWARD_WIDTHS = (2**4, 2**8, 2**12, 2**16, 2**20)
_MEASURE_GROUPS: tuple[tuple[Measure, ...], ...] = (
    ("winner", "cycle", "smith_set_size"),
    ("nash_support_size",),
    ("misspecification",),
    ("cyclic_energy",),
)


def simulate(
    engine: Engine, request: SimulationRequest, progress: Progress = lambda _: None
) -> Simulations:
    """Run every point of the grid. The costs passed to `progress` add up to `cost(request)`."""
    return Simulations(results=[_point(engine, request, n, m, progress) for n, m in _grid(request)])


def cost(request: SimulationRequest) -> float:
    """In matrix cells. A last batch that is only partly used still runs, and counts, in full."""
    total = 0.0
    for n, m in _grid(request):
        computed = request.trials + -request.trials % _batch_size(request, n, m)
        total += _COST_PER_POINT + computed * trial_cost(request, n, m)
    return total


def trial_cost(request: SimulationRequest, n: int, m: int) -> float:
    """Of one trial with n responses and m labellers."""
    utility = _UTILITY_COST * (1 if request.uniform else _NON_UNIFORM_SLOWDOWN)
    if not request.needs_matrix(n):
        return (n + 8) * m * utility
    width = width_for(n)
    utilities = width**2 if request.independent else width
    return width**2 * (1 + m * _VOTE_COST) + utilities * m * utility


def _cost_of_request(request: SimulationRequest) -> float:
    """A trial cannot be interrupted, so the service refuses one that would take over a second."""
    for n, m in _grid(request):
        if trial_cost(request, n, m) > _MAX_BATCH_COST:
            excess = f"one trial of {n:,} responses and {m:,} labellers takes too long"
            refuse("labellers", f"{excess}; give fewer of either, or use the command")
    return cost(request)


def _grid(request: SimulationRequest) -> list[tuple[int, int]]:
    return [(n, m) for m, n in product(request.all_labellers, request.all_responses)]


def _point(
    engine: Engine, request: SimulationRequest, n: int, m: int, progress: Progress
) -> Simulation:
    """Each measure's mean and standard error. They do not depend on the rest of the grid."""
    known = _theory(engine, request, n, m)
    progress(_COST_PER_POINT)
    measures, total, size = request.measures_at(n), request.trials, _batch_size(request, n, m)
    sums = np.zeros((2, len(measures)))
    engine = engine.expecting(max(total, size) * trial_cost(request, n, m) * _SECONDS_PER_CELL)
    for first in range(0, total, size):
        found = _run_trials(engine, request, n, m, first, size)
        values = np.array([found[name] for name in measures], float)[:, : total - first]
        sums += values.sum(axis=1), (values**2).sum(axis=1)
        progress(size * trial_cost(request, n, m))
    means = sums[0] / total
    stderrs = np.sqrt(np.maximum(sums[1] / total - means**2, 0) / (total - 1))

    point: dict[str, Any] = {"responses": n, "labellers": m, "trials": total}
    for name, mean, stderr in zip(measures, means, stderrs, strict=True):
        value, basis = known.get(name, (None, None))
        point[name] = Estimate(estimate=mean, stderr=stderr, theory=value, basis=basis)
    has_exponent = request.uniform and not request.independent
    return Simulation(**point, winner_exponent=theory.winner_exponent(m) if has_exponent else None)


def _batch_size(request: SimulationRequest, n: int, m: int) -> int:
    """The trials of one kernel call: the largest of a few sizes that keeps the call short."""
    if request.needs_matrix(n):
        usual = _matrices_per_batch(n)
        sizes = [usual, *(size for size in _BATCH_SIZES if size < usual)]
    else:
        sizes = [size for size in _BATCH_SIZES if size <= max(request.trials, 2**12)]
    most = _MAX_BATCH_COST / trial_cost(request, n, m)
    return next((size for size in sizes if size <= most), sizes[-1])


def _matrices_per_batch(n: int) -> int:
    return max(1, HOST.chunk_cells // width_for(n) ** 2)


def _run_trials(
    engine: Engine, request: SimulationRequest, n: int, m: int, first: int, size: int
) -> Mapping[Measure, Any]:
    """The measures of the `size` trials from number `first`."""
    key, start = np.random.SeedSequence([request.seed, n, m]).generate_state(2), np.uint32(first)
    if not request.needs_matrix(n):
        winners = partial(nd.simulate.winners, trials=size, max_labellers=bucket(m, _LABELLERS))
        population = _population(request, bucket(n, _REWARD_WIDTHS))
        return {"winner": engine.call(winners, key, n, m, population=population, first=start) >= 0}
    width = width_for(n)
    profiles = partial(
        nd.simulate.profiles, responses=width, trials=size, independent=request.independent
    )
    wins = engine.call(
        profiles, key, labellers=m, population=_population(request, width), first=start
    )
    return _measure(engine, wins, n, request.measures_at(n))


def _measure(
    engine: Engine, wins: Any, n: int, measures: tuple[Measure, ...]
) -> Mapping[Measure, Any]:
    """Of the first `n` responses of each matrix."""
    mask = np.broadcast_to(np.arange(wins.shape[1]) < n, wins.shape[:2])
    wins = np.asarray(wins, float)
    found: dict[Measure, Any] = {}
    for group in _MEASURE_GROUPS:
        if set(group) & set(measures):
            found |= engine.call_batched(nd.simulate.measure, wins, group, mask)
    return found


def _population(request: SimulationRequest, width: int) -> Population | None:
    """Padded with empty groups, and with responses up to `width`."""
    if request.uniform:
        return None
    sizes = np.array(request.groups or [1.0] * len(request.rewards or [None]))
    shares = pad(sizes / sizes.sum(), (MAX_GROUPS,))
    if not request.rewards:
        return Population(shares, request.spread)
    return Population(shares, request.spread, pad(np.array(request.rewards), (MAX_GROUPS, width)))


def _theory(
    engine: Engine, request: SimulationRequest, n: int, m: int
) -> dict[str, tuple[float, Basis]]:
    """The measures whose values theory gives, either exactly or as a limit."""
    if not request.uniform:
        return {}
    independent = request.independent
    energy = theory.cyclic_energy(n, m, independent=independent)
    exact: dict[str, float] = {"cyclic_energy": energy}
    limits = {"misspecification": 2 * energy} if m >= _MANY_LABELLERS else {}
    if (winner := theory.winner_probability(n, m, independent=independent)) is not None:
        exact["winner"] = winner
    elif m >= _MANY_LABELLERS and m % 2:
        limits["winner"] = theory.winner_limit(n)
    if n < 3 or (m < 3 and not independent):
        exact["cycle"] = 0.0
    if n == 3 and m % 2:
        # Three responses without ties have either a winner or one cycle through them all.
        source = exact if "winner" in exact else limits
        size = 3 - 2 * source["winner"]
        source |= {"cycle": 1 - source["winner"], "smith_set_size": size, "nash_support_size": size}
    if request.needs_matrix(n) and not independent:
        exact = _by_enumeration(engine, n, m, request.measures_at(n)) | exact
    found: dict[str, tuple[float, Basis]] = {
        name: (value, "many labellers") for name, value in limits.items()
    }
    return found | {name: (value, "exact") for name, value in exact.items()}


def _by_enumeration(
    engine: Engine, n: int, m: int, measures: tuple[Measure, ...]
) -> dict[str, float]:
    """The exact means over all profiles, if there are few enough."""
    profiles = theory.every_profile(n, m)
    if profiles is None:
        return {}
    size, width, count = _matrices_per_batch(n), width_for(n), len(profiles)
    padded = pad(profiles, (count + -count % size, width, width))
    found = [_measure(engine, wins, n, measures) for wins in padded.reshape(-1, size, width, width)]
    return {
        name: float(np.concatenate([x[name] for x in found])[:count].mean()) for name in measures
    }


SIMULATIONS = WholeOperation(
    "How often random labellers give a winner or a cycle, over a grid of sizes.",
    SimulationRequest,
    Simulations,
    lambda engine, options, _: simulate(engine, options),
    lambda options, *_: Cost(cells=_cost_of_request(options)),
    examples={
        "uniform": {"responses": [3, 4, 5], "labellers": [3, 5], "trials": 2000},
        "two groups": {"responses": 6, "labellers": 7, "spread": 2.0, "groups": [0.6, 0.4]},
    },
)
