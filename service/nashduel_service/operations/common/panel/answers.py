"""Each judge's answers, from the service or the request, as a matrix for every prompt."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import nashduel as nd
from nashduel_service.data.batch import Batch
from nashduel_service.engine.compute import Chunk, PerPair
from nashduel_service.engine.engine import Engine
from nashduel_service.judges.fields import for_service
from nashduel_service.judges.queries import Judgement
from nashduel_service.operations.common.panel.cells import MatrixCells, ratio
from nashduel_service.ragged import Flags, Floats, Ints, spans
from nashduel_service.schemas.options import Options, Voting

_SURE_MARGIN = 0.49


class Answers(NamedTuple):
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


def of_service(judgement: Judgement, batch: Batch, options: Options) -> Iterator[Answers]:
    """The answers of the operator's judges."""
    present = for_service(batch, options)

    def spread(parts: list[Any], sizes: Ints, absent: float | bool) -> Any:
        values = np.full(sizes.sum(), absent)
        values[present.repeat(sizes)] = np.concatenate([values[:0], *parts])
        return values

    members = judgement.panel.members if judgement.panel else ()
    for (judge, name, weight, votes), verdicts in zip(members, judgement.verdicts, strict=True):
        found = [verdicts[place] for place in batch.index[present]]
        refused = spread([x.refused for x in found], batch.sizes, False)
        answers = Answers(name, np.where(present, weight, 0.0), refused)
        values = [x.values for x in found]
        if judge.kind == "reward":
            yield answers._replace(scores=spread(values, batch.sizes, np.nan), votes=votes)
        else:
            one_order = judge.kind == "chat" and bool(options.calls_per_response)
            matrices = spread(values, batch.sizes**2, np.nan)
            yield answers._replace(verdicts=matrices, one_order=one_order)


def of_request(batch: Batch, cells: MatrixCells, options: Options) -> Iterator[Answers]:
    """The answers that the prompts bring, in `judge_scores` and `verdicts`."""
    responses, scorers = cells.responses, 0
    scores, verdicts = map(batch.numbers.get, ("judge_scores", "verdicts"))
    rows = verdicts.values.reshape(-1, 4) if verdicts else np.zeros((0, 4))
    starts = responses.starts[verdicts.segments.owner[::4]] if verdicts else 0
    index, first, second = rows[:, :3].astype(np.int64).T
    cell = cells.of(starts + first, starts + second)
    for place, judge in enumerate(options.panel or ()):
        weights, refused = np.full(len(batch), judge.weight), np.zeros(len(cells.first), bool)
        answers = Answers(judge.name, weights, refused)
        if judge.gives == "verdicts":
            own, size = index == place, len(cells.row)
            sums, counts = (np.bincount(cell[own], x, size) for x in (rows[own, 3], None))
            matrices = ratio(sums, counts)[cells.of(cells.row, cells.column)]
            yield answers._replace(verdicts=matrices, one_order=True)
        else:
            found = np.zeros(0)
            if scores:
                own_start = scores.segments.starts + scorers * batch.sizes
                found = scores.values[spans(own_start, batch.sizes)]
            yield answers._replace(scores=found[cells.first], votes=judge.votes)
            scorers += 1


def matrix_of(
    engine: Engine, answers: Answers, cells: MatrixCells, among_others: Flags, options: Options
) -> tuple[Floats, Flags]:
    """One judge's matrices, and the pairs on which it gave a verdict.

    `among_others` says, for each prompt, whether other judges vote on it too.
    """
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
        stated = completed(engine, stated, observed, cells, getattr(options, "min_verdicts", 1))
        observed &= ~np.isnan(stated)
    if answers.refused.any():
        loses, wins = answers.refused[cells.row], answers.refused[cells.column]
        stated = np.where(loses | wins, (1.0 - loses + wins) / 2, stated)
    return stated, observed


def completed(
    engine: Engine, stated: Floats, observed: Flags, cells: MatrixCells, min_verdicts: int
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
    # A response with too few verdicts of its own gets no fitted ones.
    unsure = cells.touch((rivals < min_verdicts)[cells.first]) & ~observed
    return np.where(unsure, np.nan, full[cells.of(cells.row, cells.column)])


def share_of_sure(verdicts: Floats, cells: MatrixCells) -> Floats:
    """For each prompt, the share of its verdicts, ties apart, that are about 0 or 1."""
    margin = np.abs(verdicts - 0.5)
    return np.nan_to_num(cells.mean(np.where(margin > 0, margin > _SURE_MARGIN, np.nan)))
