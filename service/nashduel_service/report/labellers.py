"""The report on labellers."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from nashduel_service.report.findings import Step
from nashduel_service.report.findings.labellers import FLAG_NAMES, of_crowd, of_judge
from nashduel_service.report.page import Origin, render
from nashduel_service.report.text import abridge
from nashduel_service.schemas.labellers import Labeller, Labellers

_SKILL_BINS = [x / 4 for x in range(-6, 11)]


class SkillBin(NamedTuple):
    middle: float
    statuses: Counter[str]


def labellers_page(answer: Labellers, origin: Origin, steps: Sequence[Step] = ()) -> str:
    bins = _skill_histogram(answer.labellers)
    return render(
        "labellers.html",
        origin,
        finding=of_crowd(answer),
        steps=steps,
        answer=answer,
        judges=[(judge, of_judge(answer, judge)) for judge in answer.judges],
        flagged=[labeller for labeller in answer.labellers if labeller.flags],
        unflagged=[labeller for labeller in answer.labellers if not labeller.flags],
        bins=bins,
        tallest=max((each.statuses.total() for each in bins), default=0),
        abridge=abridge,
        flag_names=FLAG_NAMES,
    )


def _skill_histogram(labellers: list[Labeller]) -> list[SkillBin]:
    """The bins from the lowest skill to the highest. The last at each end is open."""
    bins = [SkillBin(middle, Counter()) for middle in _SKILL_BINS]
    for labeller in labellers:
        if labeller.skill is not None:
            place = round(4 * (labeller.skill - _SKILL_BINS[0]))
            bins[min(max(place, 0), len(bins) - 1)].statuses[labeller.status] += 1
    filled = [index for index, each in enumerate(bins) if each.statuses]
    return bins[filled[0] : filled[-1] + 1] if filled else []
