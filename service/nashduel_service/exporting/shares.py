"""The operation behind an export: how often each response is chosen, and what is left out."""

from functools import partial
from typing import NamedTuple

import numpy as np

from nashduel_service.data import needs
from nashduel_service.data.batch import Batch, Carried
from nashduel_service.data.validate import Validated
from nashduel_service.data.vectors import vector
from nashduel_service.operations import targets
from nashduel_service.operations.common import objectives, uncertainty
from nashduel_service.operations.common.objectives import TargetPolicy
from nashduel_service.operations.common.operation import Findings, Operation
from nashduel_service.operations.common.padded import PaddedBatch
from nashduel_service.ragged import Flags, Floats, Segments, is_none
from nashduel_service.schemas.catalogue import OperationSchema
from nashduel_service.schemas.export import (
    ROWS_A_RIVAL,
    ExportOptions,
    ExportSummary,
)
from nashduel_service.schemas.prompts import POLICIES
from nashduel_service.schemas.results import Result

# Less of the target than this is a solver's rounding, and must not be scaled up to all of it.
_NO_MASS = 1e-6
# The most that the default number of rows moves a share.
_ROUNDING = 1 / ROWS_A_RIVAL


class _Solved(NamedTuple):
    sure: uncertainty.Solved | None
    optimum: TargetPolicy
    follows_reference: Flags
    """The target is the reference times a factor that the preferences alone decide."""
    only_lost: Flags
    """The responses that lost a vote, and won or tied none."""


def _solve(padded: PaddedBatch, options: ExportOptions) -> _Solved:
    sure = uncertainty.solve(padded) if options.min_confidence else None
    follows = options.objective in ("rlhf", "psi_po") or bool(options.tau)
    only_lost = np.asarray(padded.wins.any(axis=1) & ~padded.wins.any(axis=2))
    optimum = objectives.target_policy(padded, options)
    return _Solved(sure, optimum, np.full(len(padded.mask), follows), only_lost)


def _describe(solved: _Solved, batch: Batch, options: ExportOptions) -> Findings:
    optimum, responses = solved.optimum, batch.responses.segments
    bad = batch.carried_values(Carried.BOTH_BAD).astype(bool)
    log_target = np.where(bad, -np.inf, optimum.log_policy)
    shares = target = _softmax(log_target, responses)
    rows = np.full(len(batch), options.rows_per_prompt or ROWS_A_RIVAL * (batch.sizes - 1))

    # DPO and KTO move a policy away from its reference, so their rows give target ÷ reference.
    has_reference = batch.has(*POLICIES["reference"]) & (options.format in ("dpo", "kto"))
    too_far = np.zeros(len(batch), bool)
    if has_reference.any():
        wanted, reference = log_target > -np.inf, vector(batch, "reference")
        allowed = reference > -np.inf
        shares = _softmax(log_target - np.where(allowed, reference, 0), responses)
        # A response that is never chosen would be driven to 0, whatever its target.
        one_draw = np.minimum((batch.sizes - 1) / np.maximum(rows, 1), _ROUNDING)[responses.owner]
        too_far = responses.count((shares < one_draw) & (target > shares + _ROUNDING)) > 0
        too_far = too_far & ~solved.follows_reference | (responses.count(wanted & ~allowed) > 0)
        too_far &= has_reference

    voted = batch.voted & ~optimum.from_rewards
    reasons = {
        "one_response": batch.sizes == 1,
        "unconverged": ~optimum.converged,
        "both_bad": responses.maximum(np.where(bad, 0, optimum.policy)) < _NO_MASS,
        "uncertain": voted & _is_uncertain(solved.sure, batch, options.min_confidence),
        "far_from_reference": too_far,
    }
    kept = np.ones(len(batch), bool)
    for name, applies in reasons.items():
        reasons[name], kept = kept & applies, kept & ~applies
    totals = reasons | {
        "rows": rows * kept,
        "exported": kept,
        "both_bad_responses": responses.count(bad) * kept,
        "without_votes": kept & ~voted,
        "with_reference": kept & has_reference,
    }
    # Flat columns, in which a judge's equal texts stay merged.
    carried = {x.value: batch.carried_values(x) for x in Carried if x in batch.carried}
    columns = {"sizes": batch.sizes, "shares": shares, "rows": rows * kept, "carried": carried}
    columns["only_lost"] = solved.only_lost & voted[responses.owner]
    return Findings(columns, totals)


def _softmax(logits: Floats, responses: Segments) -> Floats:
    """Within each prompt. It is NaN for a prompt with no finite logit."""
    with np.errstate(invalid="ignore"):
        weights = np.exp(logits - responses.maximum(logits)[responses.owner])
    return np.asarray(weights / np.bincount(responses.owner, weights)[responses.owner])


def _is_uncertain(sure: uncertainty.Solved | None, batch: Batch, confidence: float) -> Flags:
    """A well-measured tie has no likely winner either, but its target is known."""
    if sure is None:
        return np.zeros(len(batch), bool)
    no_winner: Flags = batch.responses.segments.count(sure.chance_best >= confidence) == 0
    return no_winner & uncertainty.unsettled(sure, batch)


def _lacks(name: Carried, prompts: Validated) -> Flags:
    batch = prompts.batch
    missing = is_none(batch.carried_values(name))
    return batch.responses.segments.count(missing) > 0 if name.of_responses else missing


_NEEDS_TEXTS = (
    needs.Rule(
        partial(_lacks, Carried.RESPONSE_TEXT),
        "a trainer needs the responses' texts, and these seem to be names. Name the columns of "
        "texts, as with --column a=NAME --column b=NAME; or, with one prompt a row, give its text "
        "as `prompt` and theirs as `responses`. For weights by name, use `nashduel targets`",
    ),
    needs.Rule(
        partial(_lacks, Carried.PROMPT_TEXT),
        "a trainer needs the prompt's text, and there is none; add --column prompt=NAME",
    ),
)


def operation_for(options: ExportOptions) -> Operation[ExportOptions]:
    """Of `options` it uses only an export's own; the objective's come with each job."""
    return Operation(
        OperationSchema("export", "", ExportOptions, Result, ExportSummary),
        _solve,
        partial(_describe, options=options),
        vectors=objectives.VECTORS,
        needs=lambda options: [*_NEEDS_TEXTS, *targets.required(options)],
    )
