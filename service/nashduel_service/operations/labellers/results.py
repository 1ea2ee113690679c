"""Builds the answer from the kernels' arrays, with notes on what the votes cannot tell."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import isfinite
from typing import Any, ClassVar, get_args

import numpy as np
import polars as pl

from nashduel_service.errors import quote
from nashduel_service.operations.common.columns import Lists, to_rows
from nashduel_service.operations.labellers.table import CrowdTable
from nashduel_service.ragged import Flags, Floats, Ints, Segments, changes
from nashduel_service.schemas.labellers import (
    Agreement,
    CrowdFit,
    DividingPrompt,
    Flag,
    Group,
    JudgeScore,
    Labeller,
    Labellers,
    LabellersOptions,
)

_PROMPTS_SHOWN, _NAMES_SHOWN = 20, 3
# A labeller is placed in a group with this probability, and called attentive at these odds.
_CLEARLY, _LEAST_EVIDENCE = 0.9, np.log(20)
# Their own votes must also have multiplied the odds of that group by this.
_LEAST_PLACING = 2
# Groups differ on a pair if each of two prefers another side, with at least this probability.
_LEAST_PREFERENCE = 0.6
# A labeller ties habitually if they pick a winner this many times less often than the crowd would.
_TIE_FACTOR, _LEAST_EXPECTED = 5, 15


class LabellersAnswer(Labellers):
    """The answer, with its labellers as a frame."""

    @property
    def results(self) -> pl.DataFrame:
        """One row a labeller."""
        types: dict[str, Any] = dict.fromkeys(Labeller.model_fields, pl.Float64)
        types |= dict.fromkeys(["name", "status"], pl.String)
        types |= dict.fromkeys(["flags", "spared"], pl.List(pl.String))
        types |= dict.fromkeys(["votes", "group"], pl.Int64)
        return pl.DataFrame(list(map(vars, self.labellers)), types)

    # With `table` and `to_json_lines`, it can be written out as any other answer is.
    tabulate: ClassVar[None] = None

    @property
    def table(self) -> pl.DataFrame:
        return self.results

    def to_json_lines(self) -> bytes:
        return "".join(f"{x.model_dump_json()}\n" for x in self.labellers).encode()

    def to_json(self) -> bytes:
        """The REST body."""
        return self.model_dump_json().encode()


@dataclass(frozen=True)
class Study:
    """The kernels' results, and what follows from them. Arrays by labeller end in padding."""

    table: CrowdTable
    fitted: Any
    assessed: Any
    agreement: Any
    unflagged_agreement: Any

    @cached_property
    def flagged(self) -> Flags:
        flagged: Flags = self.assessed.flags.any(axis=0)
        return flagged

    @cached_property
    def status(self) -> Any:
        skill = self.assessed.skill
        shown = (skill.evidence > _LEAST_EVIDENCE) & (skill.faulty < 1 - _CLEARLY)
        cases = {
            "flagged": self.flagged,
            "unexplained": self.spared[0],
            "attentive": shown & (skill.lower > 0),
            "contrary": shown & (skill.upper < 0),
        }
        return np.select(list(cases.values()), list(cases), "undecided")

    @cached_property
    def spared(self) -> Flags:
        """Shape (3, labellers). The flags that are held back from those who have none."""
        spared: Flags = self.assessed.spared & ~self.flagged
        return spared

    @cached_property
    def groupless(self) -> Flags:
        """Who belongs in no group. A biased judge still sides with one."""
        unlike = self.spared.any(axis=0) | self.ties_habitually | (self.status == "contrary")
        groupless: Flags = unlike | (self.flagged & self.table.counted)
        return groupless

    @cached_property
    def ties_habitually(self) -> Flags:
        """Who ties nearly every pair, where the crowd does not."""
        rows, k = self.table.rows, len(self.flagged)
        pairs, decided = (np.bincount(rows.labeller, x, k) for x in (None, rows.share != 0.5))
        expected = pairs * decided.sum() / pairs.sum()
        habitual: Flags = (expected >= _LEAST_EXPECTED) & (_TIE_FACTOR * decided < expected)
        return habitual

    @cached_property
    def members(self) -> Floats:
        """Shape (groups, labellers), in the fit's order. The chance that a person is in a group."""
        members: Floats = self.fitted.crowd.membership[: self.fitted.groups]
        return members * (self.table.counted & ~self.groupless)

    @cached_property
    def by_size(self) -> Ints:
        """The fit's groups, largest first, which is their order in the answer."""
        return np.argsort(-self.members.sum(axis=1), kind="stable")

    @cached_property
    def group(self) -> Ints:
        """Each labeller's index into the answer's groups, or −1."""
        chances = self.fitted.crowd.membership[self.by_size] + 1e-300
        clear = chances.max(axis=0) >= _CLEARLY * chances.sum(axis=0)
        if len(chances) > 1:  # a group's size alone places nobody in it
            shares = self.fitted.crowd.shares[self.by_size]
            prior = _odds(shares[chances.argmax(axis=0)], shares.sum())
            clear &= _odds(chances.max(axis=0), chances.sum(axis=0)) > _LEAST_PLACING * prior
        follows = ~self.groupless & ~(self.assessed.skill.faulty > 0.5)
        return np.where(clear & follows, chances.argmax(axis=0), -1)

    @cached_property
    def labellers(self) -> list[Labeller]:
        """The people and the judges, in the table's order."""
        table, assessed = self.table, self.assessed
        k, rows = len(table.labellers), table.rows
        columns: dict[str, Any] = {
            "name": table.labellers,
            "votes": table.ballots(),
            "agreement": _or_null(self.agreement.labellers[:k]),
            "ties": np.bincount(rows.labeller, rows.share == 0.5) / np.bincount(rows.labeller),
            "flags": _names_of(assessed.flags[:, :k]),
            "spared": _names_of(self.spared[:, :k]),
            "status": self.status[:k],
            "group": np.where(self.group[:k] < 0, np.array(None), self.group[:k]),
        }
        for name, trait in zip(("skill", "side_bias", "length_bias"), assessed, strict=False):
            for end, values in zip(("", "_lower", "_upper"), trait, strict=False):
                columns[name + end] = _or_null(values[:k])
        return list(map(Labeller.model_validate, to_rows(columns)))


def describe(study: Study, judges: list[JudgeScore], options: LabellersOptions) -> LabellersAnswer:
    people = [study.labellers[k] for k in study.table.counted.nonzero()[0]]
    people.sort(key=lambda labeller: (not labeller.flags, not labeller.spared, -labeller.votes))
    sizes = study.members.sum(axis=1)[study.by_size] + 1e-9
    placed = study.group[study.table.counted]
    alpha, lower, upper = map(finite, study.agreement.alpha)
    return LabellersAnswer(
        labellers=people,
        groups=[
            Group(share=size / sizes.sum(), labellers=int(np.sum(placed == index)))
            for index, size in enumerate(sizes)
        ],
        agreement=Agreement(
            alpha=alpha,
            lower=lower,
            upper=upper,
            pairs=int(study.agreement.pairs),
            alpha_without_flagged=finite(study.unflagged_agreement.alpha.value),
        ),
        dividing_prompts=list(_dividing_prompts(study)) if len(sizes) > 1 else [],
        judges=judges,
        fit=CrowdFit(
            votes=sum(labeller.votes for labeller in people),
            log_losses=study.fitted.log_losses,
            notes=list(_notes(study, options)),
        ),
    )


def _dividing_prompts(study: Study) -> Iterator[DividingPrompt]:
    """From each group's own rewards. Its predictions would show splits that nobody voted on."""
    table, rows = study.table, study.table.rows
    rewards = study.fitted.crowd.rewards[:, study.by_size, -1].astype(float)
    gaps = rewards[rows.a] - rewards[rows.b]
    split = np.minimum(gaps.max(axis=1), -gaps.min(axis=1)).round(6)
    clear = (split > np.log(_LEAST_PREFERENCE / (1 - _LEAST_PREFERENCE))).nonzero()[0]
    prompt = table.prompt[rows.a]
    clear = clear[np.lexsort(((rows.a + rows.b)[clear], -split[clear], prompt[clear]))]
    sharpest = clear[changes(prompt[clear])]
    for row in sharpest[np.argsort(-split[sharpest], kind="stable")[:_PROMPTS_SHOWN]]:
        # `a` is the choice of the largest group.
        a, b = (rows.a[row], rows.b[row])[:: 1 if gaps[row, 0] > 0 else -1]
        votes = study.members[:, rows.labeller[prompt == prompt[row]]].sum(axis=1)
        yield DividingPrompt(
            prompt=table.prompt_names[prompt[row]],
            a=table.responses[a],
            b=table.responses[b],
            preferences=(1 / (1 + np.exp(rewards[b] - rewards[a]))).tolist(),
            votes=votes[study.by_size].round(1).tolist(),
        )


def _notes(study: Study, options: LabellersOptions) -> Iterator[str]:
    table, assessed = study.table, study.assessed

    def about(chosen: Flags, remark: str) -> Iterator[str]:
        if len(names := table.labellers[(chosen & table.counted).nonzero()[0]]):
            more = f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)
            yield f"{', '.join(map(quote, names[:_NAMES_SHOWN]))}{more}: {remark}"

    if np.isnan(assessed.skill.value[table.counted]).all():
        yield (
            "No two labellers picked a winner among the same responses, so skill and groups cannot "
            "be measured. Give some prompts to several people."
        )
    elif table.ballots()[~table.is_judge].max() < 2:
        yield (
            "Each labeller gave one vote or ranking, so none can be held out to test for groups. "
            "Give each several prompts."
        )
    yield from about(study.status == "contrary", "consistently against the rest, so not flagged.")
    yield from about(
        study.ties_habitually,
        "tied nearly every pair, far more than the rest. No flag covers that, so check their work.",
    )
    if study.fitted.groups == options.max_groups:
        yield f"No more than {options.max_groups} groups were looked for."
    if not table.rows.sided.any():
        yield "The input does not say which side was shown first, so side bias is not measured."
    if np.isnan(table.lengths).all():
        yield "The responses have no texts or lengths, so length bias is not measured."
    if table.anonymous:
        yield f"Votes on pairs left out for naming no labeller: {table.anonymous:,}."
    if table.unmatched:
        yield f"Verdicts left out for being on responses that the people lack: {table.unmatched:,}."


def _names_of(flags: Flags) -> Lists:
    return Lists(np.array(get_args(Flag))[flags.T.nonzero()[1]], Segments(flags.sum(axis=0)))


def _odds(part: Any, whole: Any) -> Any:
    return part / (whole - part + 1e-300)


def finite(value: float) -> float | None:
    return float(value) if isfinite(value) else None


def _or_null(values: Floats) -> Any:
    return np.where(np.isfinite(values), values.astype(object), np.array(None))
