"""Scores a model's verdicts against the people who follow a group, or may."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nashduel import labellers as kernels
from nashduel_service.engine.engine import Engine
from nashduel_service.operations.labellers.results import Study, finite
from nashduel_service.ragged import Flags, Ints
from nashduel_service.schemas.labellers import JudgeScore, Mistake, Rate

_MISTAKES_SHOWN = 10


def score_judges(engine: Engine, study: Study) -> list[JudgeScore]:
    opinions, pairs = study.table.opinions(by_task=False)
    judges = study.table.is_judge.nonzero()[0].tolist()
    return [_score(engine, study, opinions, pairs, judge) for judge in judges]


def _score(
    engine: Engine, study: Study, opinions: kernels.Opinions, pairs: Ints, judge: int
) -> JudgeScore:
    """`pairs` has the two responses of each pair of `opinions`, and `judge` is a labeller."""

    def compare(people: Flags) -> Any:
        return kernels.compare(opinions, people & study.table.counted, judge, engine.call)

    compared = compare(np.isin(study.status, ["attentive", "undecided"]))
    agreement, people, ceiling, difference = rates = _rates(compared)
    groups = range(study.fitted.groups)
    by_group = [_rates(compare(study.group == x))[0] for x in groups] if groups[1:] else rates[:1]
    return JudgeScore(
        name=study.table.labellers[judge],
        votes=compared.votes,
        agreement=agreement,
        people=people,
        ceiling=ceiling,
        difference=difference,
        group_agreement=by_group,
        as_labeller=study.labellers[judge],
        mistakes=list(_mistakes(study, compared, pairs)),
    )


def _rates(compared: Any) -> list[Rate | None]:
    return [
        None if np.isnan(value) else Rate(value=value, lower=finite(lower), upper=finite(upper))
        for value, lower, upper in zip(*compared.rates, strict=True)
    ]


def _mistakes(study: Study, compared: Any, pairs: Ints) -> Iterator[Mistake]:
    """By the people's lead, in standard deviations of a fair coin, and the judge's consistency."""
    table, (first, ties, second) = study.table, compared.tallies.T
    lead = (first - second) / np.sqrt(np.maximum(first + ties + second, 1))
    wrong = np.nan_to_num(lead * (1 - 2 * compared.verdict)).round(6)
    for pair in np.argsort(-wrong, kind="stable")[: min(_MISTAKES_SHOWN, np.sum(wrong > 0))]:
        preferred, other = pairs[:: 1 if lead[pair] > 0 else -1, pair]
        yield Mistake(
            prompt=table.prompt_names[table.prompt[preferred]],
            preferred=table.responses[preferred],
            other=table.responses[other],
            votes_for=max(first[pair], second[pair]),
            votes_against=min(first[pair], second[pair]),
        )
