"""The misfit test: its options, and its outcome in numbers and in words."""

from math import exp, lgamma, log
from typing import Self

from pydantic import Field, computed_field

from nashduel_service.schemas.options import Options
from nashduel_service.schemas.results import Schema

LEVEL = 0.05


class BesideNoise(Schema):
    observed: float
    """What the data give."""
    noise: float
    """What noise alone would give, on average, if a reward model were true."""

    def mix(self, weight: float, other: Self, their_weight: float) -> Self:
        return type(self)(**{k: x * weight + getattr(other, k) * their_weight for k, x in self})


class Cumulants(Schema):
    """A sum over prompts, beside its distribution under noise. Those of a job's requests add up."""

    excess: float
    """How far it is above its mean."""
    variance: float
    """Its variance under noise."""
    third: float
    """Its third cumulant under noise."""

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: x + getattr(other, name) for name, x in self})

    def tail(self, step: float = 0) -> float | None:
        """As `upper_tail`, without JAX, for a sum that moves by `step`. None if it cannot vary."""
        if self.variance <= 1e-12:
            return None
        shape: float = 4 / min(max(self.third / self.variance**1.5, 0.02), 10) ** 2
        x: float = shape + (self.excess - step / 2) * (shape / self.variance) ** 0.5
        if x <= 0:
            return 1.0
        # The incomplete gamma function: a series below the mean, and a continued fraction above.
        # It is written out because SciPy, or even mpmath, would take the client beyond 20 MB.
        front, rest = exp(shape * log(x) - x - lgamma(shape)), 0.0
        if x < shape + 1:
            for k in range(1000, -1, -1):
                rest = (1 + x * rest) / (shape + k)
            return 1 - front * rest
        for k in range(1000, 0, -1):
            rest = k * (shape - k) / (x + 2 * k + 1 - shape + rest)
        return front / (x + 1 - shape + rest)


class MisfitTest(Schema):
    """Whether the data are further from Bradley–Terry than noise alone would put them."""

    p_value: float | None
    """Of all the tested prompts together. Null if these data cannot tell."""
    too_many_cycles: bool
    """It is small because there are more cycles than even equally good responses would give."""
    prompts: int
    """Those that were tested together. Of very many, they are a random sample."""
    pairs: int = 0
    """The compared pairs of those prompts."""
    votes: float = 0
    """The votes on those pairs. A ranking votes once on each pair that it lists."""
    without_sample_size: int
    """The prompts with probabilities or fractional weights in place of counts. They get no test."""
    too_sparse: int
    """The prompts left out for having too few votes or ballots for so many responses."""
    misspecification: BesideNoise | None
    """The misfit in nats, as a mean over the tested prompts."""
    cyclic_triples: BesideNoise | None
    """The cycles of three responses, in all the tested prompts."""
    with_cycle: BesideNoise | None
    """The tested prompts that have a cycle."""
    tested_alone: int
    """The prompts with the votes for a test of their own."""
    discoveries: int
    """Those of them whose misfit is real, at the false-discovery rate."""
    deviance_cumulants: Cumulants | None
    """Of the statistic that is tested."""
    cycle_cumulants: Cumulants | None
    """Of the cyclic triples, against equally good responses, where that test applies."""

    @property
    def p(self) -> str:
        """The p-value, as a sentence quotes it."""
        assert self.p_value is not None
        return f"p = {self.p_value:.2g}" if self.p_value > 1e-4 else "p ≤ 0.0001"

    @property
    def why_unknown(self) -> str:
        """Why there is no p-value, as the end of a sentence."""
        if self.misspecification:
            return f"with so few votes, the responses' scores alone decide it.{self._left_out}"
        if self.too_sparse:
            return f"{self._too_sparse}."
        if self.without_sample_size:
            return "probabilities and fractional weights have no sample size."
        return "no prompt has enough comparisons that could show a cycle."

    @property
    def _too_sparse(self) -> str:
        prompts = "1 prompt has" if self.too_sparse == 1 else f"{self.too_sparse:,} prompts have"
        return f"{prompts} too few votes or rankings for a test of so many responses"

    @property
    def _left_out(self) -> str:
        return f" Left out: {self._too_sparse}." if self.too_sparse else ""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def finding(self) -> str:
        """The outcome at the 5% level, in a sentence."""
        if self.p_value is None or not self.misspecification:
            return f"These data cannot tell whether the misfit is real: {self.why_unknown}"
        verdict = "real" if self.p_value <= LEVEL else "within noise"
        reason = (
            "there are more cycles than even equally good responses would give"
            if self.too_many_cycles and verdict == "real"
            else f"it is {self.misspecification.observed:.4g} nats, "
            f"where noise alone would give {self.misspecification.noise:.4g}"
        )
        return f"The misfit is {verdict} ({self.p}): {reason}.{self._left_out}"

    def __add__(self, other: Self) -> Self:
        """For a job of several requests. The p-value is recomputed from the summed cumulants."""
        counts = "prompts", "without_sample_size", "too_sparse", "tested_alone", "discoveries"
        fields = {x: getattr(self, x) + getattr(other, x) for x in (*counts, "pairs", "votes")}
        if not self.prompts or not other.prompts:
            return (self if self.prompts else other).model_copy(update=fields)
        share = other.prompts / fields["prompts"]
        weights = {"misspecification": (1 - share, share), "cyclic_triples": (1, 1)}
        for name, (own, their) in (weights | {"with_cycle": (1, 1)}).items():
            mine, theirs = getattr(self, name), getattr(other, name)
            fields[name] = mine.mix(own, theirs, their) if mine and theirs else mine or theirs
        for name in ("deviance_cumulants", "cycle_cumulants"):
            mine, theirs = getattr(self, name), getattr(other, name)
            fields[name] = mine + theirs if mine and theirs else mine or theirs
        p_value, too_many_cycles = fields["deviance_cumulants"].tail(), False
        if cycles := fields["cycle_cumulants"]:
            # The two tests share the level as they do in one request.
            p_value = None if p_value is None else min(1.0, p_value / 0.9)
            tail = cycles.tail(step=1)
            if tail is not None and tail / 0.1 < (1 if p_value is None else p_value):
                too_many_cycles = tail / 0.1 <= LEVEL
                p_value = tail / 0.1 if too_many_cycles or p_value is not None else None
        return type(self)(**fields, p_value=p_value, too_many_cycles=too_many_cycles)


class MisfitOptions(Options):
    misfit: bool = Field(
        False, description="Test whether the misfit is real, or what noise alone would give."
    )
    seed: int = Field(0, ge=0, le=2**53, description="Decides the test's replicates.")
    false_discovery_rate: float = Field(
        LEVEL, gt=0, lt=1, description="For the tests of single prompts."
    )


class PromptMisfit(Schema):
    """The numbers are null unless the prompt has the votes for a test of its own."""

    noise: float | None
    """The misspecification that noise alone would give."""
    p_value: float | None
    """The chance that noise alone would give this prompt as much misfit."""
    q_value: float | None
    """The least false-discovery rate at which the misfit counts as real."""
    real: bool
    """Whether `q_value` is at most the option `false_discovery_rate`."""
