"""Which prompts the judges take, and what they cost, before anyone is asked anything."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nashduel_service.data import needs
from nashduel_service.data.batch import Batch
from nashduel_service.data.tally import FROM_REWARDS
from nashduel_service.data.validate import Faults, Validated, show
from nashduel_service.data.vectors import vector
from nashduel_service.errors import quote
from nashduel_service.judges.fields import disqualify, for_service
from nashduel_service.judges.pairs import PairCandidates, count_calls
from nashduel_service.judges.panel import Panel
from nashduel_service.judges.scheduler import JudgeScheduler
from nashduel_service.ragged import Flags, Ints, Ragged, Segments, lengths_of
from nashduel_service.schemas.options import Options, PanelJudge
from nashduel_service.schemas.prompts import JUDGEMENTS, TEXT_LISTS

# The time to complete a matrix from verdicts in one order, relative to `analyze`.
_FIT_WORK = 8
_NO_TEXTS = needs.Rule(
    lambda prompts: prompts.batch.has_texts,
    "the model was trained on ready embeddings, and cannot read texts; give embeddings",
    "texts",
)


def take(
    scheduler: JudgeScheduler | None,
    prompts: Validated,
    options: Options,
    operation_needs: Sequence[needs.Need],
    report: bool,
    text_length: int | None = None,
    lists_refused: bool = False,
) -> Validated:
    """Mark the prompts that will be given preferences, which then count as having them.

    Those come from the operator's judges, from the request's `panel`, or from the prompt's own
    `rewards`, in that order.

    Args:
        scheduler: That of the operator's judges, if there are any.
        prompts: A validated chunk of the input.
        options: The request's.
        operation_needs: What the operation requires of each prompt.
        report: Whether a bad prompt becomes a fault, instead of raising.
        text_length: The most characters in a text, if there is a limit.
        lists_refused: Whether the operation's results name refused texts. If so, a response beyond
            the limit is refused alone, and the rest of its prompt is still judged.
    """
    own: list[needs.Need] = []
    if scheduler and len(prompts.unjudged):
        prompts, own = _take_for_service(scheduler.judge, prompts, options, operation_needs)
        if text_length is not None:
            if lists_refused and prompts.batch.has_texts.any():
                prompts = prompts._replace(batch=_refuse_long(prompts.batch, text_length))
            own.append(lambda prompts, faults: _check_lengths(prompts.batch, text_length, faults))
    if options.panel or not JUDGEMENTS.keys().isdisjoint(prompts.batch.numbers):
        if options.panel:
            prompts = _marked(prompts, needs.unjudged(prompts))
        own.append(partial(_check_judgements, options.panel or []))
    takes_rewards = hasattr(options, "objective") and needs.PREFERENCES in operation_needs
    if takes_rewards and len(prompts.unjudged):
        prompts = _take_rewards(prompts)
    # The operation's own needs say afterwards whether it takes samples.
    return needs.require(prompts, [*own, needs.TAKES_SAMPLES], report) if own else prompts


def calls(scheduler: JudgeScheduler | None, batch: Batch, options: Options) -> Ints:
    """What each prompt costs the operator's judges at most. The cache may make it less."""
    total = np.zeros(len(batch), np.int64)
    if scheduler:
        texts, pairs = PairCandidates(batch).count()
        texts, pairs = texts * batch.has_texts, pairs * for_service(batch, options)
        for member in scheduler.judge.members:
            total += count_calls(member.judge.kind, texts, pairs, options)
    return total


def work(scheduler: JudgeScheduler | None, options: Options) -> int:
    """What a judged prompt costs beyond its operation, relative to `analyze`."""
    own = options.panel or ()
    kinds = [member.judge.kind for member in scheduler.judge.members] if scheduler else []
    fits = sum(x.gives == "verdicts" for x in own)
    fits += kinds.count("chat") if options.calls_per_response else 0
    judges = len(own) + len(kinds)
    # A panel that has a fitted judge may be fitted as a whole, too.
    return max(judges - 1, 0) + _FIT_WORK * (fits + (fits > 0 and judges > 1))


def _marked(prompts: Validated, taken: Flags) -> Validated:
    """The prompts with those that are `taken` marked for a judge, and so no longer unjudged."""
    batch = prompts.batch
    left = batch.index[needs.unjudged(prompts) & ~taken]
    return prompts._replace(batch=batch.marked(batch.for_judge | taken), unjudged=left)


def _take_rewards(prompts: Validated) -> Validated:
    batch, waiting = prompts.batch, needs.unjudged(prompts)
    taken = waiting & batch.has("rewards") & ~batch.has_texts
    marks = Ragged(np.ones(taken.sum()), Segments(taken.astype(np.int64)))
    return prompts._replace(
        batch=replace(batch, numbers={**batch.numbers, FROM_REWARDS: marks}),
        unjudged=batch.index[waiting & ~taken],
    )


def _take_for_service(
    judge: Panel, prompts: Validated, options: Options, operation_needs: Sequence[needs.Need]
) -> tuple[Validated, list[needs.Need]]:
    """The prompts with those of the operator's judges marked, and what these need of them.

    Embeddings of another model are no fault unless preferences are needed: they may be for Vendi.
    """
    batch, readable = prompts.batch, prompts.batch.has_texts
    if not options.panel:
        readable = readable | (_dimensions(batch) == judge.dimensions)
    prompts = _marked(prompts, needs.unjudged(prompts) & readable)
    own: list[needs.Need] = [] if judge.reads_texts else [_NO_TEXTS]
    if batch.has("prompt_embedding").any():
        own.append(_prompt_embedding(judge.prompt_dimensions))
    if judge.dimensions:
        message = (
            f"the model takes {judge.dimensions} values for each response; "
            "use the encoder that it was trained with"
        )
        own += [
            needs.Rule(rule.broken, message, "embeddings").only(lambda x: x.batch.has("embeddings"))
            for rule in (needs.PREFERENCES, needs.PREFERENCES_OR_REWARDS)
            if rule in operation_needs
        ]
    for name in {x.name for x in options.panel or ()} & {x.name for x in judge.members}:
        message = f"{quote(name)} is also the name of a judge of the service; rename it"
        own.append(needs.Rule(lambda prompts: prompts.batch.has_texts, message, "panel"))
    return prompts, own


def _check_judgements(panel: Sequence[PanelJudge], prompts: Validated, faults: Faults) -> None:
    """Check that `judge_scores` and `verdicts` are the answers of the judges in `panel`."""
    batch = prompts.batch
    for name in JUDGEMENTS:
        unused = batch.has(name) & ~(batch.for_judge & bool(panel))
        remedy = "remove it or the prompt's other preferences" if panel else "add that option"
        message = f"holds the answers of the judges in the option panel; {remedy}"
        faults.flag(unused, lambda _: message, name, batch.index)  # noqa: B023

    scorers, scores = sum(x.gives == "scores" for x in panel), batch.numbers.get("judge_scores")
    lists = scores.segments.lengths // batch.sizes if scores else np.zeros(len(batch), int)
    faults.flag(
        batch.for_judge & (lists != scorers),
        lambda i: f"has {lists[i]} lists for the {scorers} judges of panel that give scores",
        "judge_scores",
        batch.index,
    )
    if verdicts := batch.numbers.get("verdicts"):
        judge, first, second, chance = verdicts.values.reshape(-1, 4).T
        rows = Segments(verdicts.segments.lengths // 4)
        sizes = batch.sizes[rows.owner]
        where = "verdicts[{}]", batch.index[rows.owner], rows.place
        pairwise = [place for place, x in enumerate(panel) if x.gives == "verdicts"]
        faults.flag(
            ~np.isin(judge, pairwise),
            lambda i: (
                f'{show(judge[i])} is not the index in panel of a judge with "gives": "verdicts"'
            ),
            *where,
        )
        faults.flag(
            (first % 1 + second % 1 > 0) | (np.maximum(first, second) >= sizes) | (first == second),
            lambda i: f"first and second must be two different indices, from 0 to {sizes[i] - 1}",
            *where,
        )
        faults.flag(chance > 1, lambda i: f"{show(chance[i])} is no probability", *where)


def _prompt_embedding(dimensions: int) -> needs.Rule:
    def broken(prompts: Validated) -> Flags:
        batch = prompts.batch
        lengths = batch.numbers["prompt_embedding"].segments.lengths
        return np.asarray(
            batch.for_judge & (lengths > 0) & ((lengths != dimensions) | batch.has_texts)
        )

    takes = f"takes {dimensions} values here, beside embeddings" if dimensions else "takes none"
    return needs.Rule(broken, f"the judge {takes}; correct it or remove it", "prompt_embedding")


def _dimensions(batch: Batch) -> Ints:
    embeddings = batch.numbers.get("embeddings")
    return embeddings.segments.lengths // batch.sizes if embeddings else np.zeros_like(batch.sizes)


def _refuse_long(batch: Batch, limit: int) -> Batch:
    """Mark the responses beyond the limit, except in a prompt that would have none left."""
    texts = batch.texts["texts"]
    long = lengths_of(texts.values) > limit
    some_fit = texts.segments.count(~long) > 0
    return disqualify(batch, some_fit, long[some_fit[texts.segments.owner]])


def _check_lengths(batch: Batch, limit: int, faults: Faults) -> None:
    message = f"has more than the limit of {limit:,} characters; shorten it"
    for name, texts in batch.texts.items():
        owner, lengths = texts.segments.owner, lengths_of(texts.values)
        broken = (lengths > limit) & batch.for_judge[owner]
        if name == "texts":
            broken &= ~vector(batch, "refused")[batch.has_texts.repeat(batch.sizes)]
        path = f"{name}[{{}}]" if name in TEXT_LISTS else name
        faults.flag(broken, lambda _: message, path, batch.index[owner], texts.segments.place)
