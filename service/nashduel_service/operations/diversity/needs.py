"""What a prompt must have for its diversity to be measured, and the limits on its samples."""

from collections.abc import Callable, Sequence

import numpy as np

from nashduel_service.data import needs
from nashduel_service.data.batch import ORIGINALS, UNNAMED, Batch
from nashduel_service.data.validate import Faults, Validated
from nashduel_service.limits import MAX_RESPONSES
from nashduel_service.operations.common import objectives
from nashduel_service.operations.diversity.ngrams import characters
from nashduel_service.operations.diversity.pooling import (
    is_pooled,
)
from nashduel_service.operations.diversity.sets import (
    field_of,
    has_samples,
)
from nashduel_service.ragged import Flags
from nashduel_service.schemas.diversity import DiversityOptions
from nashduel_service.schemas.prompts import POLICIES, TEXT_LISTS

MAX_CHARACTERS = 2**23
"""In all the texts of one prompt, which are counted together."""


def _distinct_names(prompts: Validated, faults: Faults) -> None:
    """Samples that are pooled may be named by their texts, and so repeat a name."""
    if ORIGINALS in (batch := prompts.batch).numbers:
        others = batch.select(np.flatnonzero(~is_pooled(batch)))
        needs.distinct_names(prompts._replace(batch=others), faults)


def _rule(broken: Callable[[Batch], Flags], message: str, field: str) -> needs.Rule:
    return needs.Rule(lambda prompts: broken(prompts.batch), message, field)


def _too_long(batch: Batch) -> Flags:
    total = sum(characters(field_of(batch, name)) for name in ("prompt", *TEXT_LISTS))
    return np.asarray(has_samples(batch) & (total > MAX_CHARACTERS))


_SOMETHING_TO_MEASURE = (
    _rule(
        lambda batch: ~batch.has(*POLICIES["policy"], "rewards") & ~has_samples(batch),
        "is missing; give samples (for a file, --samples), or else policy, policy_logprobs or "
        "counts, or rewards to audit a reward model alone (for a file, --responses)",
        "policy",
    ),
    _rule(
        lambda batch: batch.has_text("baseline_texts") & ~has_samples(batch),
        "has no samples to be compared with; give samples, or texts without counts or a policy "
        "(for a file, --column ignore=NAME leaves out such a column)",
        "baseline_texts",
    ),
)
_LIMITS = (
    _rule(
        lambda batch: batch.has_text("samples") & batch.has(UNNAMED) & ~batch.has_texts,
        "are matched to the responses by what those say; give responses or texts",
        "samples",
    ),
    _rule(
        lambda batch: batch.sizes + field_of(batch, "samples").segments.lengths > MAX_RESPONSES,
        f"these and the responses are more than the limit of {MAX_RESPONSES:,}; give fewer",
        "samples",
    ),
    _rule(
        _too_long,
        f"the prompt's texts have more than the limit of {MAX_CHARACTERS:,} characters in all; "
        "give fewer samples, or shorten them",
        "texts",
    ),
)
_NO_JUDGE = _rule(
    has_samples, "there is no chat judge here; choose words, or add --judge-url", "same_answer"
)
_NO_ENCODER = _rule(
    has_samples,
    "there is no encoder here; choose words, or add --encoder-dir or --encoder-url",
    "same_answer",
)


def required(
    options: DiversityOptions,
    has_judge: bool = False,
    has_encoder: bool = False,
    samples_are_joined: bool = False,
) -> Sequence[needs.Need]:
    lacking = [] if samples_are_joined else [*_SOMETHING_TO_MEASURE]
    if options.same_answer == "judge" and not has_judge:
        lacking.append(_NO_JUDGE)
    if options.same_answer == "encoder" and not has_encoder:
        lacking.append(_NO_ENCODER)
    of_objective = [x for x in objectives.objective_needs(options) if x is not needs.distinct_names]
    return [needs.TAKES_SAMPLES, *lacking, *_LIMITS, _distinct_names, *of_objective]
