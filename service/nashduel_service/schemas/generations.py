"""The diversity of a checkpoint's sampled texts, and its comparison with another checkpoint's."""

from math import sqrt
from statistics import NormalDist
from typing import Literal, Self

from pydantic import computed_field

from nashduel_service.schemas.results import Schema

ClassedBy = Literal["words", "encoder", "judge"]
Outcome = Literal["less_diverse", "more_diverse", "no_clear_change", "too_few_prompts"]

MOST_COLLAPSED_KEPT = 10
FEWEST_PROMPTS = 6
"""With fewer, even a change in the same direction on every prompt comes by chance over 5% of the
time."""
DECISIVE = {"effective_classes": "the effective number of answers", "vendi": "the Vendi score"}
"""The measures behind a verdict: one of what the samples say, and one of how they say it."""
# A change in the mean length by this share, and by a word at least, moves the other measures.
_NOTABLE_LENGTH = 0.1
_ROUNDING = 1e-9


class Mean(Schema):
    """A mean over the prompts where a measure is finite."""

    mean: float | None
    """Null if it is finite for no prompt."""
    prompts: int
    """The prompts that it covers."""
    infinite: int
    """The prompts that it leaves out because the measure is infinite there."""

    def __add__(self, other: Self) -> Self:
        prompts = self.prompts + other.prompts
        parts = [m.mean * (m.prompts / prompts) for m in (self, other) if m.mean is not None]
        mean = sum(parts) if parts else None
        return type(self)(mean=mean, prompts=prompts, infinite=self.infinite + other.infinite)


class Measures(Schema):
    """How varied some samples of one prompt are."""

    distinct: int
    """The different texts."""
    classes: int
    """The groups of samples that give the same answer."""
    effective_classes: float
    """The exponential of the entropy of the classes' shares: from 1 to `classes`."""
    top_share: float
    """The largest class's share of the samples."""
    vendi: float
    """The effective number of dissimilar texts, by their n-grams of 1 to 4 words."""
    embedding_vendi: float | None
    """The same by the prompt's `embeddings`, or else the encoder's. Null with neither."""
    distinct_ngrams: float
    """The different n-grams over those of random words, averaged over n from 1 to 4."""
    self_bleu: float | None
    """The mean BLEU of each sample against the others: 1 for copies. Null for a lone sample."""
    words: float
    """The mean length of a sample."""


class Samples(Measures):
    count: int
    """The samples, with their repeats."""
    partition: list[int]
    """Each sample's class. Classes are numbered from 0, as they first appear."""
    matches: list[int] | None
    """For the field `samples`: the index of the response that each gives, or −1 for none."""


class PromptComparison(Schema):
    """Both checkpoints, measured on the same number of samples."""

    count: int
    """That number. The checkpoint with more gives a random subset."""
    baseline: Measures
    """Of `baseline_texts`."""
    current: Measures
    """Of the prompt's own samples."""


class SamplesSummary(Schema):
    """Means over the prompts that have samples."""

    classed_by: ClassedBy
    """What decided that two samples give the same answer."""
    prompts: int
    """The prompts that have samples."""
    lone: int
    """The prompts with one sample, which can show no diversity."""
    one_class: int
    """The prompts with several samples that all give one answer."""
    unjudged_pairs: int
    """The pairs of samples that the judge gave no verdict on, so that their words decided."""
    matched: Mean
    """The share of the field `samples` that gives one of the prompt's responses."""
    count: Mean
    """Of the number of samples."""
    distinct: Mean
    """Of the different texts."""
    classes: Mean
    """Of the groups of samples that give one answer."""
    effective_classes: Mean
    """Of the effective number of those classes."""
    top_share: Mean
    """Of the largest class's share."""
    vendi: Mean
    """Of the Vendi score of n-grams."""
    embedding_vendi: Mean
    """Of the Vendi score of embeddings."""
    distinct_ngrams: Mean
    """Of expectation-adjusted distinct-n."""
    self_bleu: Mean
    """Of self-BLEU."""
    words: Mean
    """Of a sample's length in words."""

    def __add__(self, other: Self) -> Self:
        sums = {name: mine + getattr(other, name) for name, mine in self if name != "classed_by"}
        return self.model_copy(update=sums)


class Difference(Schema):
    """One measure's means over the prompts that both checkpoints answered, at equal counts."""

    baseline: float | None
    """The baseline's mean. Null if no prompt has this measure."""
    current: float | None
    """The current checkpoint's mean."""
    prompts: int
    """The prompts that both means cover."""
    deviation: float
    """The standard deviation of the prompts' differences."""

    def __add__(self, other: Self) -> Self:
        if not (self.prompts and other.prompts):
            return self if self.prompts else other
        prompts = self.prompts + other.prompts
        share, gap = other.prompts / prompts, (other.difference or 0) - (self.difference or 0)
        within = sum((x.prompts - 1) * x.deviation**2 for x in (self, other))
        update = {
            name: getattr(self, name) + share * (getattr(other, name) - getattr(self, name))
            for name in ("baseline", "current")
        }
        deviation = sqrt((within + gap**2 * self.prompts * share) / (prompts - 1))
        return self.model_copy(update=update | {"prompts": prompts, "deviation": deviation})

    @computed_field  # type: ignore[prop-decorator]
    @property
    def difference(self) -> float | None:
        """Current less baseline."""
        return (
            None if self.current is None or self.baseline is None else self.current - self.baseline
        )

    @computed_field  # type: ignore[prop-decorator]
    @property
    def lower(self) -> float | None:
        """Of the paired 95% interval. Null with fewer than 6 prompts."""
        return self._bound(0.025)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def upper(self) -> float | None:
        """The other end of that interval."""
        return self._bound(0.975)

    def direction(self, level: float = 0.05, tolerance: float = 0) -> int:
        """−1 or 1 if it is lower or higher by more than this share of the baseline, and else 0."""
        lower, upper = self._bound(level / 2), self._bound(1 - level / 2)
        if lower is None or upper is None:
            return 0
        allowed = max(tolerance, _ROUNDING) * (self.baseline or 1)
        return (lower > allowed) - (upper < -allowed)

    def _bound(self, probability: float) -> float | None:
        if self.difference is None or self.prompts < FEWEST_PROMPTS:
            return None
        error = self.deviation / sqrt(self.prompts)
        return self.difference + error * _student_quantile(probability, self.prompts - 1)


def _student_quantile(probability: float, degrees: int) -> float:
    """Abramowitz and Stegun's 26.7.5, since the client has no SciPy. Within 0.1% from 5 degrees.

    >>> round(_student_quantile(0.975, 10), 3)
    2.228
    """
    z = NormalDist().inv_cdf(probability)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return float(sum(term / degrees**power for power, term in enumerate(terms)))


class Verdict(Schema):
    outcome: Outcome
    """`less_diverse` if `effective_classes` or `vendi` fell by more than chance and the tolerance
    allow, else `more_diverse` if one rose. Equal checkpoints get either under 5% of the time.
    `too_few_prompts` if under six could be compared, or under half with no loss among them."""
    finding: str
    """The same in words, with its figures."""
    length_note: str | None
    """Says so if the samples' length changed enough to explain a difference, or to hide one."""


class CheckpointComparison(Schema):
    distinct: Difference
    """Of the different texts."""
    classes: Difference
    """Of the groups of samples that give one answer."""
    effective_classes: Difference
    """Of the effective number of those classes."""
    top_share: Difference
    """Of the largest class's share."""
    vendi: Difference
    """Of the Vendi score of n-grams."""
    embedding_vendi: Difference
    """Of the Vendi score of embeddings."""
    distinct_ngrams: Difference
    """Of expectation-adjusted distinct-n."""
    self_bleu: Difference
    """Of self-BLEU."""
    words: Difference
    """Of a sample's length in words."""

    def __add__(self, other: Self) -> Self:
        return self.model_copy(update={name: mine + getattr(other, name) for name, mine in self})

    def verdict(self, tolerance: float, given: int = 0) -> Verdict:
        """`given` counts the prompts that either checkpoint has samples for."""
        prompts = self.vendi.prompts
        share = f"{prompts:,} of {given:,}" if given > prompts else f"{prompts:,}"
        # The two measures share the 5% of false alarms.
        level = 0.05 / len(DECISIVE)
        moved = {name: getattr(self, name).direction(level, tolerance) for name in DECISIVE}
        outcome: Outcome = "no_clear_change"
        lead = "No clear change in diversity"
        if tolerance:
            lead += f" beyond the tolerance of {100 * tolerance:g}%"
        if -1 in moved.values():
            outcome, lead = "less_diverse", "Less diverse than the baseline"
        elif 1 in moved.values():
            outcome, lead = "more_diverse", "More diverse than the baseline"
        # A loss is a loss on any share of the prompts, but a pass must cover most of them.
        if prompts < FEWEST_PROMPTS or (outcome != "less_diverse" and 2 * prompts < given):
            finding = (
                f"Too few prompts to compare the checkpoints: {share} with two or more samples "
                f"from each, where it takes {FEWEST_PROMPTS} and half of all."
            )
            return Verdict(outcome="too_few_prompts", finding=finding, length_note=None)
        verbs = {-1: "fell", 0: "went", 1: "rose"}
        changes = (
            f"{DECISIVE[name]} {verbs[way]} {_from_to(getattr(self, name), '.2f')}"
            for name, way in moved.items()
        )
        finding = f"{lead}: over {share} prompts, {' and '.join(changes)}."
        return Verdict(outcome=outcome, finding=finding, length_note=self._length_note())

    def _length_note(self) -> str | None:
        words, change = self.words, self.words.difference or 0
        if not words.direction() or abs(change) < max(_NOTABLE_LENGTH * (words.baseline or 0), 1):
            return None
        return (
            f"The samples got {'longer' if change > 0 else 'shorter'}, {_from_to(words, ',.1f')} "
            "words on average. Every measure moves with length, so that could explain a "
            "difference, or hide one."
        )


def _from_to(measure: Difference, style: str) -> str:
    return f"from {measure.baseline:{style}} to {measure.current:{style}}"


class SampleClass(Schema):
    count: int
    """The samples that give this answer."""
    distinct: int
    """The different texts among them."""
    text: str
    """The start of its most typical sample."""


class ShownSamples(Schema):
    count: int
    """The samples that were measured."""
    effective_classes: float
    """Their effective number of answers."""
    vendi: float
    """Their Vendi score."""
    largest: list[SampleClass]
    """Up to eight classes, the largest first."""


class CollapsedPrompt(Schema):
    id: str | None
    """The prompt's id, or null if it has none."""
    prompt: str
    """The start of its text, or of a chat's last user message, if it has one."""
    kept: float
    """The geometric mean of `effective_classes` and `vendi`, over the baseline's or, with no
    baseline, over the number of samples."""
    current: ShownSamples
    """Its samples."""
    baseline: ShownSamples | None
    """The baseline's, if there is one."""

    def __lt__(self, other: Self) -> bool:
        """Whether it is the milder case. Ties do not depend on the order of the prompts."""
        return other._rank() < self._rank()

    def _rank(self) -> tuple[bool, float, str]:
        return self.baseline is None, self.kept, self.id or self.prompt
