"""Combines the judges' answers into each prompt's preferences, and describes how they disagree.

Each judge's answers become a matrix: the chance that the row's response wins when it is shown
first. The preferences are the weighted mean of those. A pair that one judge lacks is missing
for all, since a mean over the other judges would be another objective.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.data.vectors import vector
from nashduel_service.engine.engine import Engine
from nashduel_service.judges.fields import UNASKED, disqualify, for_service, with_field
from nashduel_service.judges.queries import Judgement
from nashduel_service.operations.common.answer import Part
from nashduel_service.operations.common.columns import Columns
from nashduel_service.operations.common.panel.answers import (
    completed,
    matrix_of,
    of_request,
    of_service,
    share_of_sure,
)
from nashduel_service.operations.common.panel.cells import MatrixCells
from nashduel_service.operations.common.panel.views import describe, view_of
from nashduel_service.ragged import Flags, Floats
from nashduel_service.schemas.options import Options
from nashduel_service.schemas.prompts import JUDGEMENTS
from nashduel_service.schemas.results import PanelSummary, Summary


class Judged(NamedTuple):
    """A batch with its judges' preferences, and what they add to an operation's results."""

    batch: Batch
    coverage: Floats | None = None
    """For each judged prompt, the share of pairs that were asked. A fit may have given the rest."""
    columns: Columns = {}  # noqa: RUF012
    summary: PanelSummary | None = None

    def describe(self, part: Part, summary: Summary) -> tuple[Part, Summary]:
        """An operation's results on `batch`, with the judges' own."""
        columns = {**part.columns, **self.columns}
        if self.coverage is not None:
            columns["coverage"] = coverage = np.array(columns["coverage"])
            coverage[self.batch.for_judge] = self.coverage
        summary.panel = self.summary
        return part._replace(columns=columns), summary


def with_preferences(
    engine: Engine, judgement: Judgement, batch: Batch, options: Options
) -> Judged:
    """Give `probabilities` to the prompts that judges took, and mark the texts that all refused.

    Args:
        engine: Runs the fit and the search for cycles.
        judgement: What the operator's judges said. A request's own are in `batch`.
        batch: Admitted prompts.
        options: The request's.
    """
    taken = batch.for_judge
    is_panel = bool(options.panel or (judgement.panel and judgement.panel.listed))
    if not (is_panel or taken.any()):
        return Judged(batch)
    own = batch if taken.all() else batch.select(taken.nonzero()[0])
    cells = MatrixCells(own)
    judges = len(options.panel or ()) + len(judgement.verdicts) * for_service(own, options)

    # The judges are added one at a time, so that only one judge's matrices are held at once.
    total, weight = np.zeros(len(cells.row)), np.zeros(len(own))
    asked, refused = np.ones(len(cells.row), bool), np.ones(len(cells.first), bool)
    views, fitted, sure_share = [], False, np.zeros(len(own))
    for answers in (*of_service(judgement, own, options), *of_request(own, cells, options)):
        stated, observed = matrix_of(engine, answers, cells, judges > 1, options)
        absent, weights = answers.weights == 0, answers.weights[cells.prompt]
        total += np.where(weights > 0, weights * stated, 0)
        weight += answers.weights
        asked &= observed | (weights == 0)
        refused &= answers.refused | absent[cells.responses.owner]
        fitted |= answers.one_order
        if is_panel:
            views.append(view_of(answers, stated, observed, cells))
            if answers.one_order and answers.verdicts is not None:
                sure_share = np.maximum(sure_share, share_of_sure(answers.verdicts, cells))
    refused |= vector(own, "refused")
    p = np.where(cells.touch(refused) & ~cells.same, np.nan, total / weight[cells.prompt])
    p = _with_weights_kept(engine, p, asked, sure_share * (judges > 1), cells)

    # Where one order has rounded to 1, the other alone has the odds of a very wide margin.
    other = p[cells.grid.mirror]
    stated = np.where((p == 1) & (other > 0) & (1 - other == 1), np.nan, p)
    numbers = {name: x for name, x in batch.numbers.items() if name not in JUDGEMENTS}
    judged = replace(batch, numbers=numbers)
    judged = with_field(judged, "probabilities", batch.sizes**2, taken, stated)
    if fitted:
        judged = with_field(judged, UNASKED, batch.sizes**2, taken, ~asked)
    judged = disqualify(judged, taken, refused)
    coverage = np.nan_to_num(cells.mean(asked), nan=1) if fitted or is_panel else None
    if not is_panel:
        return Judged(judged, coverage)
    # A fit's errors would pass for disagreement and cycles, so only the asked pairs count.
    compared = np.where(asked, cells.both_orders(p), np.nan)
    return Judged(judged, coverage, *describe(engine, views, compared, cells, own, taken))


def _with_weights_kept(
    engine: Engine, p: Floats, asked: Flags, sure_share: Floats, cells: MatrixCells
) -> Floats:
    """The panel's matrices, with the pairs that were not asked taken from one fit to the rest.

    A fit to a few sure verdicts (0 or 1) understates their judge's preferences, which would give
    it less than its weight beside a reward model. On the asked pairs the weights are exact, and
    one fit to those understates all judges alike. Each prompt moves towards that fit by its
    `sure_share`, from 0 to 1.
    """
    share = np.where(asked, 0, sure_share[cells.prompt])
    if not share.any():
        return p
    together = completed(engine, np.where(asked, p, np.nan), asked, cells, 1)
    return np.where(np.isnan(together), p, p + share * (together - p))
