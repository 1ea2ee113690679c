"""What is measured on the data and on each replicate of them."""

from typing import Any

import numpy as np

import nashduel as nd
from nashduel_service.engine.compute import Chunk, compute
from nashduel_service.operations.noise.design import Design
from nashduel_service.ragged import Floats

# The last axis of an array of statistics.
MISSPECIFICATION, TRIPLES, HAS_CYCLE = range(3)


def cycles(wins: Any, mask: Any) -> list[Any]:
    preferences = nd.preferences(wins, mask, "tie")
    structure = nd.tournament(preferences.p, preferences.observed, mask)
    return [structure.cyclic_triples, structure.has_cycle]


def statistics(wins: Any, mask: Any) -> list[Any]:
    return [nd.bradley_terry(wins, 0.0, mask).misspecification, *cycles(wins, mask)]


def measure(design: Design) -> Floats:
    """The statistics of each prompt, one row a prompt."""

    def kernels(chunk: Chunk) -> list[Any]:
        return statistics(chunk.wins, chunk.mask)

    return np.stack(compute(kernels, design.responses, design.wins, {}), axis=-1, dtype=float)


def fit_rewards(design: Design, prior: float) -> Floats:
    def kernels(chunk: Chunk) -> Any:
        return nd.bradley_terry(chunk.wins, prior, chunk.mask).rewards

    rewards: Floats = compute(kernels, design.responses, design.wins, {})
    return rewards
