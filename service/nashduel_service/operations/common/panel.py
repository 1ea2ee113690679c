"""Combines the judges' answers into each prompt's preferences, and describes how they disagree.

Each judge's answers become a matrix: the chance that the row's response wins when it is shown
first. The preferences are the weighted mean of those. A pair that one judge lacks is missing
for all, since a mean over the other judges would be another objective.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import nashduel as nd
from nashduel_service.data.batch import Batch
from nashduel_service.data.tally import Grid
from nashduel_service.data.vectors import vector
from nashduel_service.engine.compute import Chunk, PerPair
from nashduel_service.engine.engine import Engine
from nashduel_service.judges.fields import disqualify, for_service, with_field
from nashduel_service.judges.queries import Judgement
from nashduel_service.operations.common.answer import Part
from nashduel_service.operations.common.columns import Column, Columns, Lists, Nullable
from nashduel_service.ragged import Flags, Floats, Ints, Segments, spans
from nashduel_service.schemas.options import Options, Voting
from nashduel_service.schemas.prompts import JUDGEMENTS
from nashduel_service.schemas.results import PanelSummary, Summary

# A weighted mean that is ½ to so many decimals is a tie.
_DECIMALS = 12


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


class _Answers(NamedTuple):
    """One judge's answers for a batch. NaN is no answer."""

    name: str
    weights: Floats
    """For each prompt; 0 where it is not on the panel."""
    refused: Flags
    scores: Floats | None = None
    votes: Voting | None = None
    verdicts: Floats | None = None
    """In place of scores: the prompts' matrices, end to end."""
    one_order: bool = False
    """Whether a fit is to give the verdicts that are missing."""


class _View(NamedTuple):
    """What results say about one judge."""

    name: str
    weights: Floats
    refused: Flags
    scores: Floats | None
    win_rates: Floats
    coverage: Floats
    order_bias: Floats
    sides: Floats
    """For each cell, whether it prefers the row (1), the column (−1) or neither (0)."""


class _Cells:
    """Indices into the flat matrices of a batch, in which equal texts are one response."""

    def __init__(self, batch: Batch) -> None:
        self.responses = responses = batch.responses.segments
        self.grid = grid = Grid.of(responses)
        self.row, self.column, self.prompt = grid.rows.owner, grid.column, grid.matrices.owner
        self.first: Ints = responses.starts[responses.owner] + vector(batch, "original")
        """For each response, the first copy of its text."""
        self.is_first: Flags = self.first == np.arange(len(self.first))
        self.same: Flags = self.first[self.row] == self.first[self.column]
        self.distinct: Flags = self.is_first[self.row] & self.is_first[self.column] & ~self.same
        """The cells of two different texts, each at its first copy."""

    def of(self, row: Ints, column: Ints) -> Ints:
        """The cell of the first copies of these responses."""
        return self.grid.rows.starts[self.first[row]] + self.responses.place[self.first[column]]

    def touch(self, responses: Flags) -> Flags:
        return responses[self.row] | responses[self.column]

    def fair(self, stated: Floats) -> Floats:
        """The mean of both orders."""
        return np.round((stated + 1 - stated[self.grid.mirror]) / 2, _DECIMALS)

    def mean(self, values: Any) -> Floats:
        """Each prompt's mean over its pairs of different texts, or NaN if none has a value."""
        return _mean(np.where(self.distinct, values, np.nan), self.grid.matrices)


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
    cells = _Cells(own)
    judges = len(options.panel or ()) + len(judgement.verdicts) * for_service(own, options)

    total, weight, views = np.zeros(len(cells.row)), np.zeros(len(own)), []
    asked, refused, fitted = np.ones(len(total), bool), np.ones(len(cells.first), bool), False
    for answers in (*_of_service(judgement, own, options), *_of_request(own, cells, options)):
        stated, observed = _matrix(engine, answers, cells, judges > 1, options)
        absent, weights = answers.weights == 0, answers.weights[cells.prompt]
        total += np.where(weights > 0, weights * stated, 0)
        weight += answers.weights
        asked &= observed | (weights == 0)
        refused &= answers.refused | absent[cells.responses.owner]
        fitted |= answers.one_order
        if is_panel:
            views.append(_view(answers, stated, observed, cells))
    refused |= vector(own, "refused")
    p = np.where(cells.touch(refused) & ~cells.same, np.nan, total / weight[cells.prompt])

    # Where one order has rounded to 1, the other alone has the odds of a very wide margin.
    other = p[cells.grid.mirror]
    stated = np.where((p == 1) & (other > 0) & (1 - other == 1), np.nan, p)
    numbers = {name: x for name, x in batch.numbers.items() if name not in JUDGEMENTS}
    judged = replace(batch, numbers=numbers)
    judged = with_field(judged, "probabilities", batch.sizes**2, taken, stated)
    judged = disqualify(judged, taken, refused)
    coverage = np.nan_to_num(cells.mean(asked), nan=1) if fitted or is_panel else None
    if not is_panel:
        return Judged(judged, coverage)
    return Judged(judged, coverage, *_describe(engine, views, cells.fair(p), cells, own, taken))


def _of_service(judgement: Judgement, batch: Batch, options: Options) -> Iterator[_Answers]:
    present = for_service(batch, options)

    def spread(parts: list[Any], sizes: Ints, absent: float | bool) -> Any:
        values = np.full(sizes.sum(), absent)
        values[present.repeat(sizes)] = np.concatenate([values[:0], *parts])
        return values

    members = judgement.panel.members if judgement.panel else ()
    for (judge, name, weight, votes), verdicts in zip(members, judgement.verdicts, strict=True):
        found = [verdicts[place] for place in batch.index[present]]
        refused = spread([x.refused for x in found], batch.sizes, False)
        answers, values = (
            _Answers(name, np.where(present, weight, 0.0), refused),
            [x.values for x in found],
        )
        if judge.kind == "reward":
            yield answers._replace(scores=spread(values, batch.sizes, np.nan), votes=votes)
        else:
            one_order = judge.kind == "chat" and bool(options.calls_per_response)
            matrices = spread(values, batch.sizes**2, np.nan)
            yield answers._replace(verdicts=matrices, one_order=one_order)


def _of_request(batch: Batch, cells: _Cells, options: Options) -> Iterator[_Answers]:
    responses, scorers = cells.responses, 0
    scores, verdicts = map(batch.numbers.get, ("judge_scores", "verdicts"))
    rows = verdicts.values.reshape(-1, 4) if verdicts else np.zeros((0, 4))
    starts = responses.starts[verdicts.segments.owner[::4]] if verdicts else 0
    index, first, second = rows[:, :3].astype(np.int64).T
    cell = cells.of(starts + first, starts + second)
    for place, judge in enumerate(options.panel or ()):
        weights, refused = np.full(len(batch), judge.weight), np.zeros(len(cells.first), bool)
        answers = _Answers(judge.name, weights, refused)
        if judge.gives == "verdicts":
            own, size = index == place, len(cells.row)
            sums, counts = (np.bincount(cell[own], x, size) for x in (rows[own, 3], None))
            matrices = _ratio(sums, counts)[cells.of(cells.row, cells.column)]
            yield answers._replace(verdicts=matrices, one_order=True)
        else:
            found = np.zeros(0)
            if scores:
                found = scores.values[
                    spans(scores.segments.starts + scorers * batch.sizes, batch.sizes)
                ]
            yield answers._replace(scores=found[cells.first], votes=judge.votes)
            scorers += 1


def _matrix(
    engine: Engine, answers: _Answers, cells: _Cells, among_others: Flags, options: Options
) -> tuple[Floats, Flags]:
    """One judge's matrices, and the pairs on which it gave a verdict."""
    if answers.verdicts is not None:
        stated = np.where(cells.same, 0.5, answers.verdicts)
    else:
        assert answers.scores is not None
        # Scores have no common scale, so among other judges only their order counts by default.
        by_order = among_others[cells.prompt] if not answers.votes else answers.votes == "order"
        with np.errstate(over="ignore", invalid="ignore"):
            lead = answers.scores[cells.row] - answers.scores[cells.column]
            stated = np.where(by_order, (1 + np.sign(lead)) / 2, 1 / (1 + np.exp(-lead)))
        stated[cells.same] = 0.5
    known = ~np.isnan(stated)
    observed = known | known[cells.grid.mirror]
    if answers.one_order and not known.all():
        stated = _completed(engine, stated, observed, cells, getattr(options, "min_verdicts", 1))
        observed &= ~np.isnan(stated)
    if answers.refused.any():
        loses, wins = answers.refused[cells.row], answers.refused[cells.column]
        stated = np.where(loses | wins, (1.0 - loses + wins) / 2, stated)
    return stated, observed


def _completed(
    engine: Engine, stated: Floats, observed: Flags, cells: _Cells, min_verdicts: int
) -> Floats:
    """The matrices with a fit's verdicts for the pairs and orders that were not asked."""
    seen = cells.distinct & ~np.isnan(stated)
    rivals = cells.grid.rows.count(cells.distinct & observed)
    # With fewer verdicts than responses, any position bias would fit them equally well.
    enough = cells.grid.matrices.count(seen) >= cells.responses.count(rivals > 0)
    verdicts = np.where(seen & enough[cells.prompt], stated, np.nan)

    def complete(chunk: Chunk) -> PerPair:
        arguments = chunk.wins, ~np.isnan(chunk.wins), chunk.mask
        return PerPair(np.asarray(engine.call_batched(nd.rewards.complete, *arguments)))

    full: Any = engine.map_prompts(complete, cells.responses, verdicts, {})
    # A response with too few verdicts of its own is not to look better known than it is.
    unsure = cells.touch((rivals < min_verdicts)[cells.first]) & ~observed
    return np.where(unsure, np.nan, full[cells.of(cells.row, cells.column)])


def _view(answers: _Answers, stated: Floats, observed: Flags, cells: _Cells) -> _View:
    fair, rows = cells.fair(stated), cells.grid.rows
    unknown = (rows.count(~cells.same & ~np.isnan(fair)) == 0) & (rows.count(~cells.same) > 0)
    bias = np.nan_to_num(np.abs(stated + stated[cells.grid.mirror] - 1)).round(_DECIMALS)
    return _View(
        answers.name,
        answers.weights,
        answers.refused,
        answers.scores,
        np.where(unknown, np.nan, _mean(fair, rows)),
        np.nan_to_num(cells.mean(observed), nan=1),
        cells.grid.matrices.maximum(bias),
        np.sign(fair - 0.5).astype(np.float16),
    )


def _describe(
    engine: Engine, views: Sequence[_View], fair: Floats, cells: _Cells, own: Batch, taken: Flags
) -> tuple[Columns, PanelSummary]:
    """The columns `judges` and `panel`, for a batch whose `taken` prompts are `own`."""
    weights = np.array([view.weights for view in views])
    weights /= weights.sum(axis=0)
    disagreement = cells.mean(
        np.where(np.isnan(fair), np.nan, _disagreement(views, weights, cells))
    )
    cycle = _has_cycle(engine, fair, cells)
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
    judges = Lists(_judge_rows(views, weights, fair, cells, own), counts, empty_is_null=True)
    return {"judges": judges, "panel": Nullable(panel, taken)}, summary


def _disagreement(views: Sequence[_View], weights: Floats, cells: _Cells) -> Floats:
    """For each cell, the mean distance between the sides of two judges, from 0 to 1."""
    against, tied, pro = masses = np.zeros((3, len(cells.row)))
    pairs = np.zeros(weights.shape[1])
    for view, weight, before in zip(views, weights, weights.cumsum(axis=0) - weights, strict=True):
        masses += weight[cells.prompt] * (view.sides == np.array([[-1], [0], [1]]))
        pairs += weight * before
    return _ratio(pro * against + tied * (pro + against) / 2, pairs[cells.prompt])


def _has_cycle(engine: Engine, fair: Floats, cells: _Cells) -> Flags:
    def find(chunk: Chunk) -> Any:
        p, observed = np.nan_to_num(chunk.wins, nan=0.5), ~np.isnan(chunk.wins)
        return engine.call_batched(nd.tournament, p, observed, chunk.mask).has_cycle

    if not len(fair):
        return np.zeros(0, bool)
    found: Flags = engine.map_prompts(find, cells.responses, fair, {})
    return found


def _judge_rows(
    views: Sequence[_View], weights: Floats, fair: Floats, cells: _Cells, batch: Batch
) -> dict[str, Column]:
    """One row for each prompt and each of its judges, in that order."""
    prompt, judge = weights.T.nonzero()
    responses, sides = Segments(batch.sizes[prompt]), np.sign(fair - 0.5)
    places = judge[responses.owner], cells.responses.elements(prompt)
    agreement = [cells.mean(1 - np.abs(view.sides - sides) / 2) for view in views]
    refused = np.array([view.refused for view in views])[places]
    scored = np.array([view.scores is not None for view in views])[judge]
    scores = np.array([x.win_rates if x.scores is None else x.scores for x in views])[places]
    return {
        "name": np.array([view.name for view in views], object)[judge],
        "weight": weights[judge, prompt],
        "win_rates": Lists(np.array([view.win_rates for view in views])[places], responses),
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


def _mean(values: Floats, segments: Segments) -> Floats:
    """Each segment's mean, without its NaNs."""
    known = ~np.isnan(values)
    sums = np.bincount(segments.owner[known], values[known], len(segments))
    return _ratio(sums, segments.count(known))


def _ratio(sums: Any, counts: Any) -> Floats:
    ratio = np.full(len(sums), np.nan)
    np.divide(sums, counts, out=ratio, where=counts > 0)
    return ratio
