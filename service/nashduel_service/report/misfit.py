"""The misfit test of a report: the analysis's own if it has one, or else one on a sample."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.engine.engine import Engine
from nashduel_service.operations.common.answer import Answer
from nashduel_service.operations.misfit import misfit_of_prompts
from nashduel_service.ragged import Flags, Floats, Ints
from nashduel_service.schemas.analysis import AnalyzeOptions

BUDGET = 2**20
"""In rows and matrix cells. A prompt costs a little more, for its names."""
_COST_PER_PROMPT = 100
_MATRICES = ("wins", "probabilities")


class Reservoir:
    """A random sample: each prompt gets a random key, and the lowest that fit the budget stay."""

    def __init__(self, budget: int = BUDGET) -> None:
        self._random, self._budget = np.random.default_rng(0), budget
        self._batches: list[Batch] = []
        self._keys: Floats = np.zeros(0)
        self._cutoff, self._cost = 1.0, 0

    def add(self, batch: Batch, eligible: Flags) -> None:
        keys = self._random.random(len(batch))
        chosen = (eligible & (keys < self._cutoff)).nonzero()[0]
        if len(chosen) or not self._batches:
            matrices = {name: x for name, x in batch.numbers.items() if name in _MATRICES}
            self._batches.append(replace(batch, numbers=matrices, texts={}).select(chosen))
            self._keys = np.append(self._keys, keys[chosen])
            self._cost += int(_costs(self._batches[-1]).sum())
        if self._cost > 2 * self._budget:
            self._trim()

    def prompts(self) -> Batch:
        """At least one, if any was eligible, whatever it costs."""
        self._trim()
        return self._batches[0]

    def _trim(self) -> None:
        batch, order = Batch.concatenate(self._batches), self._keys.argsort()
        costs = _costs(batch)
        count = max(1, int(costs[order].cumsum().searchsorted(self._budget, side="right")))
        self._cutoff = float(self._keys[order[count:]].min(initial=self._cutoff))
        kept = np.sort(order[:count])
        self._batches, self._keys = [batch.select(kept)], self._keys[kept]
        self._cost = int(costs[kept].sum())


def _costs(batch: Batch) -> Ints:
    return batch.cells_and_rows + _COST_PER_PROMPT


class AnswerWithMisfit(NamedTuple):
    answer: Answer
    """Its summary has the test of the prompts together."""
    real: Mapping[int, bool]
    """Whether the misfit is real, for each prompt that had the votes for a test of its own."""


def with_misfit(
    engine: Engine, answer: Answer, sample: Reservoir, options: AnalyzeOptions
) -> AnswerWithMisfit:
    rate = options.false_discovery_rate
    if options.misfit:
        blocks: list[Any] = [part.columns["misfit"] for part in answer.parts]
        prompts = np.concatenate([part.prompts for part in answer.parts])
        q_values = np.concatenate([block["q_value"] for block in blocks])
    else:
        batch = sample.prompts()
        # With the width of the analysis, its programs serve the test too.
        engine = engine.at_width(int(batch.sizes.max(initial=1)))
        result = misfit_of_prompts(engine, batch, options.unranked, options.seed, rate)
        prompts, q_values = batch.index, result.q_value
        summary = answer.summary.model_copy(update={"misfit": result.pooled})
        answer = replace(answer, summary=summary)
    alone = ~np.isnan(q_values)
    real = dict(zip(prompts[alone].tolist(), (q_values[alone] <= rate).tolist(), strict=True))
    return AnswerWithMisfit(answer, real)
