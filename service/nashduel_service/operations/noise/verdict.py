"""The outcome of the misfit test, in numbers and in words."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import computed_field

from nashduel_service.operations.noise.tails import NO_SPREAD, Evidence
from nashduel_service.operations.results import Schema
from nashduel_service.ragged import Floats

LEVEL = 0.05


class BesideNoise(Schema):
    observed: float
    noise: float
    """What noise alone would give, on average, if a reward model were true."""

    def mix(self, weight: float, other: Self, their_weight: float) -> Self:
        return type(self)(**{k: x * weight + getattr(other, k) * their_weight for k, x in self})


# The client holds a copy of this class, so its methods use no name of this module.
class MisfitTest(Schema):
    """Whether the data are further from Bradley–Terry than noise alone would put them."""

    p_value: float | None
    """Of all the tested prompts together. Null if these data cannot tell."""
    too_many_cycles: bool
    """It is small because there are more cycles than even equally good responses would give."""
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

    @computed_field  # type: ignore[prop-decorator]
    @property
    def finding(self) -> str:
        """The outcome at the 5% level, in a sentence."""
        cannot_tell = "These data cannot tell whether the misfit is real"
        if not self.misspecification and self.without_sample_size:
            return f"{cannot_tell}: probabilities and fractional weights have no sample size."
        if not self.misspecification:
            return f"{cannot_tell}: no prompt has enough comparisons that could show a cycle."
        if self.p_value is None:
            return f"{cannot_tell}: with so few votes, the responses' scores alone decide it."
        verdict = "real" if self.p_value <= 0.05 else "within noise"
        p = f"p = {self.p_value:.2g}" if self.p_value > 1e-4 else "p ≤ 0.0001"
        reason = (
            "there are more cycles than even equally good responses would give"
            if self.too_many_cycles and verdict == "real"
            else f"the misspecification is {self.misspecification.observed:.4g}, "
            f"where noise alone would give {self.misspecification.noise:.4g}"
        )
        return f"The misfit is {verdict} ({p}): {reason}."

    def __add__(self, other: Self) -> Self:
        """For a job sent in pieces. Their p-values combine by Stouffer's method."""
        from statistics import NormalDist

        counts = "prompts", "without_sample_size", "tested_alone", "discoveries"
        fields = {name: getattr(self, name) + getattr(other, name) for name in counts}
        fields["too_many_cycles"] = self.too_many_cycles or other.too_many_cycles
        share = other.prompts / max(1, fields["prompts"])
        weights = {"misspecification": (1 - share, share), "cyclic_triples": (1, 1)}
        for name, (own, their) in (weights | {"with_cycle": (1, 1)}).items():
            mine, theirs = getattr(self, name), getattr(other, name)
            fields[name] = mine.mix(own, theirs, their) if mine and theirs else mine or theirs
        if self.p_value is None or other.p_value is None:
            fields["p_value"] = other.p_value if self.p_value is None else self.p_value
        else:
            z = [
                NormalDist().inv_cdf(min(max(p, 1e-300), 0.99))
                for p in (self.p_value, other.p_value)
            ]
            fields["p_value"] = NormalDist().cdf(z[0] * (1 - share) ** 0.5 + z[1] * share**0.5)
        return type(self)(**fields)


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
    if prompts:
        totals = np.sum([[x.observed.sum(axis=0), x.noise.sum(axis=0)] for x in pool], axis=0)
        misspecification, triples, with_cycle = (
            BesideNoise(observed=observed, noise=noise)
            for observed, noise in (totals / [prompts, 1, 1]).T
        )
    too_many_cycles = False
    if p_value is not None and cycles_p_value is not None and cycles_p_value < p_value:
        p_value, too_many_cycles = cycles_p_value, cycles_p_value <= LEVEL
    could_differ = any((evidence.cumulants[:, 1] > NO_SPREAD**2).any() for evidence in pool)
    return MisfitTest(
        p_value=p_value if could_differ or too_many_cycles else None,
        too_many_cycles=too_many_cycles,
        prompts=prompts,
        without_sample_size=unsized,
        misspecification=misspecification,
        cyclic_triples=triples,
        with_cycle=with_cycle,
        tested_alone=int(np.count_nonzero(~np.isnan(q_values))),
        discoveries=int(np.count_nonzero(q_values <= rate)),
    )
