"""The misfit test as an option of an analysis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from nashduel_service.data.batch import Batch
from nashduel_service.data.validate import Validated
from nashduel_service.operations.answer import Answer, Part
from nashduel_service.operations.misfit import examine
from nashduel_service.operations.noise.verdict import LEVEL
from nashduel_service.operations.operation import Operation
from nashduel_service.operations.options import Options
from nashduel_service.operations.results import Schema, Summary
from nashduel_service.ragged import Runs

# Relative to an analysis. It also makes one prompt too much work to share a batch with another
# caller's, which a test of all prompts together must never do.
WORK = 260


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
    q_value: float | None
    """The least false-discovery rate at which the misfit counts as real."""
    real: bool


class Tested(Operation[Any]):
    """An operation that, if asked, adds the test of all the prompts that it is given at once."""

    def run_admitted(self, prompts: Validated, options: MisfitOptions) -> Answer:
        answer = super().run_admitted(prompts, options)
        if not options.misfit:
            return answer
        parts, summary = _add_test(prompts.batch, answer.parts, answer.summary, options)
        return replace(answer, parts=parts, summary=summary)


def _add_test(
    batch: Batch, parts: Sequence[Part], summary: Summary, options: MisfitOptions
) -> tuple[list[Part], Summary]:
    rate = options.false_discovery_rate
    pooled, noise, p_value, q_value = examine(batch, options.unranked, options.seed, rate)
    block = {"noise": noise, "p_value": p_value, "q_value": q_value, "real": q_value <= rate}
    rows = Runs(np.array([len(part.prompts) for part in parts]))
    tested = [
        Part(prompts, {**columns, "misfit": {name: x[start:end] for name, x in block.items()}})
        for (prompts, columns), start, end in zip(parts, rows.starts, rows.ends, strict=True)
    ]
    return tested, summary.model_copy(update={"misfit": pooled})
