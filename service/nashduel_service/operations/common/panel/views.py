"""What results say about a panel: each judge's view, their disagreement, and cycles."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import nashduel as nd
from nashduel_service.data.batch import Batch
from nashduel_service.engine.compute import Chunk
from nashduel_service.engine.engine import Engine
from nashduel_service.operations.common.columns import Column, Columns, Lists, Nullable
from nashduel_service.operations.common.panel.answers import Answers
from nashduel_service.operations.common.panel.cells import DECIMALS, MatrixCells, mean_of, ratio
from nashduel_service.ragged import Flags, Floats, Segments
from nashduel_service.schemas.results import PanelSummary


class View(NamedTuple):
    """What results say about one judge."""

    answers: Answers
    """Without its matrices, to save memory."""
    win_rates: Floats
    coverage: Floats
    order_bias: Floats
    sides: Floats
    """For each cell, whether it prefers the row (1), the column (−1) or neither (0)."""


def view_of(answers: Answers, stated: Floats, observed: Flags, cells: MatrixCells) -> View:
    p, rows = cells.both_orders(stated), cells.grid.rows
    unknown = (rows.count(~cells.same & ~np.isnan(p)) == 0) & (rows.count(~cells.same) > 0)
    bias = np.nan_to_num(np.abs(stated + stated[cells.grid.mirror] - 1)).round(DECIMALS)
    return View(
        answers._replace(verdicts=None),
        np.where(unknown, np.nan, mean_of(p, rows)),
        np.nan_to_num(cells.mean(observed), nan=1),
        cells.grid.matrices.maximum(bias),
        np.sign(p - 0.5).astype(np.float16),
    )


def describe(
    engine: Engine, views: Sequence[View], p: Floats, cells: MatrixCells, own: Batch, taken: Flags
) -> tuple[Columns, PanelSummary]:
    """The columns `judges` and `panel`, for a batch whose `taken` prompts are `own`."""
    weights = np.array([view.answers.weights for view in views])
    weights /= weights.sum(axis=0)
    disagreement = cells.mean(np.where(np.isnan(p), np.nan, _disagreement(views, weights, cells)))
    cycle = _has_cycle(engine, p, cells)
    compared = disagreement[~np.isnan(disagreement)]
    summary = PanelSummary(
        prompts=len(own),
        cycles=int(cycle.sum()),
        compared=len(compared),
        disagreement=float(compared.mean()) if len(compared) else None,
    )

    def spread(values: Any) -> Any:
        found = np.zeros(len(taken), values.dtype)
        found[taken] = values
        return found

    counts = Segments(spread((weights > 0).sum(axis=0)))
    panel = {"disagreement": spread(disagreement), "cycle": spread(cycle)}
    judges = Lists(_judge_rows(views, weights, p, cells, own), counts, empty_is_null=True)
    return {"judges": judges, "panel": Nullable(panel, taken)}, summary


def _disagreement(views: Sequence[View], weights: Floats, cells: MatrixCells) -> Floats:
    """For each cell, the mean distance between the sides of two judges, from 0 to 1."""
    against, tied, pro = masses = np.zeros((3, len(cells.row)))
    pairs = np.zeros(weights.shape[1])
    for view, weight, before in zip(views, weights, weights.cumsum(axis=0) - weights, strict=True):
        masses += weight[cells.prompt] * (view.sides == np.array([[-1], [0], [1]]))
        pairs += weight * before
    return ratio(pro * against + tied * (pro + against) / 2, pairs[cells.prompt])


def _has_cycle(engine: Engine, p: Floats, cells: MatrixCells) -> Flags:
    def find(chunk: Chunk) -> Any:
        filled, observed = np.nan_to_num(chunk.wins, nan=0.5), ~np.isnan(chunk.wins)
        return engine.call_batched(nd.tournament, filled, observed, chunk.mask).has_cycle

    if not len(p):
        return np.zeros(0, bool)
    found: Flags = engine.map_prompts(find, cells.responses, p, {})
    return found


def _judge_rows(
    views: Sequence[View], weights: Floats, p: Floats, cells: MatrixCells, batch: Batch
) -> dict[str, Column]:
    """One row for each prompt and each of its judges, in that order."""
    prompt, judge = weights.T.nonzero()
    responses, sides = Segments(batch.sizes[prompt]), np.sign(p - 0.5)
    places = judge[responses.owner], cells.responses.elements(prompt)
    agreement = [cells.mean(1 - np.abs(view.sides - sides) / 2) for view in views]
    answers, win_rates = [view.answers for view in views], np.array([x.win_rates for x in views])
    refused = np.array([x.refused for x in answers])[places]
    scored = np.array([x.scores is not None for x in answers])[judge]
    unscored = np.full(len(cells.first), np.nan)
    scores = np.array([unscored if x.scores is None else x.scores for x in answers])[places]
    return {
        "name": np.array([x.name for x in answers], object)[judge],
        "weight": weights[judge, prompt],
        "win_rates": Lists(win_rates[places], responses),
        "scores": Lists(
            scores[scored[responses.owner]],
            Segments(responses.lengths * scored),
            empty_is_null=True,
        ),
        "agreement": np.array(agreement)[judge, prompt],
        "coverage": np.array([view.coverage for view in views])[judge, prompt],
        "order_bias": np.array([view.order_bias for view in views])[judge, prompt],
        "refused": Lists(
            batch.responses.values[places[1][refused]], Segments(responses.count(refused))
        ),
    }
