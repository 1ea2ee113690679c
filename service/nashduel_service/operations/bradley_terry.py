"""Each prompt's Bradley–Terry fit, how far it misses, and the policy that matches it."""

from functools import partial
from typing import Any

import numpy as np

import nashduel as nd
from nashduel_service.data.batch import Batch
from nashduel_service.operations.common.operation import Findings, Operation, per_response
from nashduel_service.operations.common.padded import PaddedBatch
from nashduel_service.ragged import Floats
from nashduel_service.schemas import catalogue
from nashduel_service.schemas.analysis import Misfit
from nashduel_service.schemas.estimates import PseudoVoteOptions
from nashduel_service.schemas.results import WORST_KEPT

# A smaller misspecification is the rounding error of an exact fit.
EXACT_FIT = 1e-9


def solve(padded: PaddedBatch, options: PseudoVoteOptions) -> Any:
    return with_posterior(padded, maximum_likelihood(padded, options))


def maximum_likelihood(padded: PaddedBatch, options: PseudoVoteOptions) -> Any:
    fit = padded.engine.call_checked(
        nd.bradley_terry, padded.wins, options.prior or 0.0, padded.mask
    )
    return fit._replace(converged=fit.converged & padded.has_evidence)


def with_posterior(padded: PaddedBatch, fit: Any) -> Any:
    """The fit with the posterior's target, and its rewards where the fit has none of its own."""
    if not padded.shrunk.any():
        return fit
    posterior, shrunk = padded.posterior(), padded.shrunk
    return fit._replace(
        rewards=np.where((shrunk & ~fit.identified)[:, None], posterior.rewards, fit.rewards),
        target=np.where(shrunk[:, None], posterior.target, fit.target),
        converged=fit.converged & (posterior.converged | ~shrunk),
    )


def describe(fit: Any, batch: Batch) -> Findings:
    block = {
        "rewards": per_response(fit.rewards, batch),
        "identified": fit.identified,
        "misspecification": fit.misspecification,
        "cyclic_share": fit.cyclic_share,
        "converged": fit.converged,
    }
    misfit = np.fmax(fit.misspecification, 0)
    totals = {
        "identified": fit.identified,
        "mean_misspecification": partial(_mean, misfit.tolist()),
        "unconverged": ~fit.converged,
        "worst": partial(_worst, misfit, batch),
    }
    return Findings({"bradley_terry": block, "target": per_response(fit.target, batch)}, totals)


def _mean(misfit: list[float], prompts: slice) -> float | None:
    return sum(some) / len(some) if (some := misfit[prompts]) else None


def _worst(misfit: Floats, batch: Batch, prompts: slice) -> list[Misfit]:
    order = (-misfit[prompts]).argsort(kind="stable")[:WORST_KEPT].tolist()
    return [
        Misfit(prompt=int(batch.index[i]), id=batch.ids[i], misspecification=misfit[i])
        for i in (prompts.start + place for place in order)
        if misfit[i] > EXACT_FIT
    ]


BRADLEY_TERRY = Operation(
    catalogue.BRADLEY_TERRY,
    solve,
    describe,
)
