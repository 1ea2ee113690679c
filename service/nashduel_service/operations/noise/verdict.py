"""The outcome of the misfit test, in numbers and in words."""

from collections.abc import Sequence

import numpy as np

from nashduel_service.operations.noise.tails import Evidence
from nashduel_service.operations.results import Schema
from nashduel_service.ragged import Floats

LEVEL = 0.05
_SMALLEST_SHOWN = 1e-4


class BesideNoise(Schema):
    observed: float
    noise: float
    """What noise alone would give, on average, if a reward model were true."""


class MisfitTest(Schema):
    """Whether the data are further from Bradley–Terry than noise alone would put them."""

    finding: str
    p_value: float | None
    """Of all the tested prompts together. Null if none could be tested."""
    prompts: int
    """Those that were tested together. Of very many, they are a random sample."""
    without_sample_size: int
    """The prompts with probabilities or fractional weights in place of counts. They get no test."""
    misspecification: BesideNoise | None
    """The mean over the tested prompts."""
    cyclic_triples: BesideNoise | None
    with_cycle: BesideNoise | None
    tested_alone: int
    """The prompts with the votes for a test of their own."""
    discoveries: int
    """Those of them whose misfit is real, at the false-discovery rate."""


def conclude(
    pool: Sequence[Evidence],
    p_value: float | None,
    cycles_p_value: float | None,
    q_values: Floats,
    rate: float,
    unsized: int,
) -> MisfitTest:
    """Both p-values are scaled to their shares of the level, so the smaller one is the test's."""
    prompts = sum(len(evidence.observed) for evidence in pool)
    misspecification = triples = with_cycle = None
    finding = "These data cannot tell whether the misfit is real: "
    if p_value is None:
        finding += (
            "probabilities and fractional weights have no sample size."
            if unsized
            else "no prompt has enough comparisons that could show a cycle."
        )
    else:
        totals = np.sum([[x.observed.sum(axis=0), x.noise.sum(axis=0)] for x in pool], axis=0)
        misspecification, triples, with_cycle = (
            BesideNoise(observed=observed, noise=noise)
            for observed, noise in (totals / [prompts, 1, 1]).T
        )
        sizes = (
            f"the misspecification is {misspecification.observed:.4g}, "
            f"where noise alone would give {misspecification.noise:.4g}"
        )
        if cycles_p_value is not None and cycles_p_value < min(p_value, LEVEL):
            sizes = "there are more cycles than even equally good responses would give"
        p_value = p_value if cycles_p_value is None else min(p_value, cycles_p_value)
        if p_value <= LEVEL:
            finding = f"The misfit is real ({_shown(p_value)}): {sizes}."
        elif any((x.cumulants[:, 1] > 1e-12).any() for x in pool):
            finding = f"The misfit is within noise ({_shown(p_value)}): {sizes}."
        else:
            finding += "with so few votes, the responses' scores alone decide it."
    return MisfitTest(
        finding=finding,
        p_value=p_value,
        prompts=prompts,
        without_sample_size=unsized,
        misspecification=misspecification,
        cyclic_triples=triples,
        with_cycle=with_cycle,
        tested_alone=int(np.count_nonzero(~np.isnan(q_values))),
        discoveries=int(np.count_nonzero(q_values <= rate)),
    )


def _shown(p_value: float) -> str:
    return f"p = {p_value:.2g}" if p_value > _SMALLEST_SHOWN else f"p ≤ {_SMALLEST_SHOWN}"
