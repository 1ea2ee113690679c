"""How varied a policy or a checkpoint's samples are, and how faithful to the preferences.

| Module | Job |
| --- | --- |
| `sets` | picks the texts to measure together, at equal counts for a comparison |
| `words`, `ngrams` | count what those texts have in common |
| `equivalence`, `mentions`, `classifier` | give the odds that two are the same answer |
| `measures`, `generations` | turn that into each prompt's measures, and into results and totals |
| `pooling`, `audit` | make a policy of the classes, and hold any policy to its target |
"""

import logging
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from threading import Lock
from typing import Any, Self

import numpy as np

from nashduel_service.data import needs
from nashduel_service.data.batch import ORIGINALS, UNNAMED, Batch
from nashduel_service.data.budget import OwnCost
from nashduel_service.data.validate import Faults, Validated
from nashduel_service.engine.buckets import WIDTHS
from nashduel_service.engine.engine import Engine
from nashduel_service.errors import InputError, JudgeDownError, UpstreamError
from nashduel_service.judges.scheduler import JudgeScheduler, PendingJudgement
from nashduel_service.limits import MAX_RESPONSES
from nashduel_service.models.encoder import Encoder
from nashduel_service.operations import targets
from nashduel_service.operations.common import objectives
from nashduel_service.operations.common.answer import Part
from nashduel_service.operations.common.operation import Operation
from nashduel_service.operations.diversity import audit, classifier
from nashduel_service.operations.diversity.classifier import Budget, Classifier, Question
from nashduel_service.operations.diversity.generations import Generations
from nashduel_service.operations.diversity.ngrams import characters
from nashduel_service.operations.diversity.pooling import CLASSES, ClassPooling, with_matched_counts
from nashduel_service.operations.diversity.sets import (
    SetsToMeasure,
    field_of,
    samples_of,
    texts_are_samples,
)
from nashduel_service.ragged import Flags, Segments
from nashduel_service.schemas import catalogue
from nashduel_service.schemas.diversity import DiversityOptions
from nashduel_service.schemas.generations import ClassedBy
from nashduel_service.schemas.prompts import POLICIES, TEXT_LISTS
from nashduel_service.schemas.results import Summary
from nashduel_service.schemas.settings import EncoderSettings

MAX_CHARACTERS = 2**23
"""In all the texts of one prompt, which are counted together."""
_ENCODER_TOKENS = 256
# What a character costs, in matrix cells: to count, to multiply for each pair of texts, to embed.
_TO_COUNT, _TO_MULTIPLY, _TO_EMBED = 1 / 16, 2**-17, 32
# Measured on words of one letter, which make the most n-grams.
_BYTES_A_CHARACTER = 50


@dataclass(frozen=True)
class Diversity(Operation[DiversityOptions]):
    """Measures each prompt's samples, and then audits them like any other policy."""

    scheduler: JudgeScheduler | None = None
    """That of a chat judge, if there is one."""
    encoder: Callable[[], Encoder[Any]] | None = None
    """Opens the encoder, the first time that a prompt needs it."""
    encoder_is_chosen: bool = False
    """Whether the user named it for this. `auto` takes neither the default one, which is a
    download, nor a trained judge's."""
    samples_are_joined: bool = False
    """Whether they come from a second file, which may lack some of the prompts."""
    verdicts: Mapping[Question, float] = field(default_factory=dict)

    def using(
        self,
        scheduler: JudgeScheduler | None,
        encoder: EncoderSettings,
        download: bool = True,
        samples_are_joined: bool = False,
    ) -> Self:
        """The operation with a front end's judge and encoder, which can improve the classes.

        A service turns `download` off, so that no request can make it fetch the default encoder.
        """
        chosen = bool(encoder.folder or encoder.url)
        members = scheduler.judge.members if scheduler else ()
        for_a_model = any(member.judge.kind == "model" for member in members)
        equipped = replace(
            self,
            scheduler=scheduler if scheduler and scheduler.judge.has_chat else None,
            encoder=_opener(encoder, serving=not download) if chosen or download else None,
            encoder_is_chosen=chosen and not for_a_model,
            samples_are_joined=samples_are_joined,
        )
        return replace(equipped, needs=partial(_needs, equipped))

    def classed_by(self, options: DiversityOptions) -> ClassedBy:
        if options.same_answer != "auto":
            return options.same_answer
        return "judge" if self.scheduler else "encoder" if self.encoder_is_chosen else "words"

    def judges_responses(self, options: DiversityOptions) -> bool:
        return options.audit

    def asks_judge(self, options: DiversityOptions) -> bool:
        return self.scheduler is not None and self.classed_by(options) == "judge"

    def own_cost(self, batch: Batch, options: DiversityOptions) -> OwnCost | None:
        if not _has_samples(batch).any():
            return None
        by_encoder, cells = self.classed_by(options) == "encoder", np.zeros(len(batch))
        samples, sizes, scratch = field_of(batch, "samples"), batch.sizes, np.zeros(len(batch))
        for texts, others in (
            (samples_of(batch), 0),
            (field_of(batch, "baseline_texts"), 0),
            (samples, sizes * batch.has_text("samples")),
        ):
            count = texts.segments.lengths + others
            pairs = WIDTHS[WIDTHS.searchsorted(count)] ** 2 * (count > 0)
            each = _TO_COUNT + _TO_MULTIPLY * pairs + _TO_EMBED * by_encoder
            length = characters(texts)
            cells += pairs + each * length
            scratch += _BYTES_A_CHARACTER * length
        if not self.asks_judge(options):
            return OwnCost(cells, np.zeros(len(batch), np.int64), scratch)
        sets = SetsToMeasure.of(batch, options.audit)
        return OwnCost(cells, classifier.count_questions(sets, sizes, Budget.of(options)), scratch)

    def consulted(
        self, batches: Iterable[Batch], options: DiversityOptions
    ) -> Generator[PendingJudgement, None, Self]:
        if not (self.scheduler and self.asks_judge(options)):
            return self
        asked = (
            question
            for batch in batches
            for question in classifier.questions(
                SetsToMeasure.of(batch, options.audit), batch.sizes, Budget.of(options)
            )
        )
        return replace(self, verdicts=(yield from classifier.ask_judge(self.scheduler, asked)))

    def run(
        self, engine: Engine, batch: Batch, requests: Segments, options: DiversityOptions
    ) -> tuple[Part, list[Summary]]:
        found, classed_by = self._measure(engine, batch, options), self.classed_by(options)
        rows = np.flatnonzero(_is_pooled(batch))
        pooling = ClassPooling(batch, rows, found.partition.select(rows).values, options.audit)
        pooled = with_matched_counts(pooling.batch, found.matches)

        evidence = pooled.voted | pooled.has("probabilities", "rewards")
        alone = len(pooled) and (pooled.has(CLASSES) & ~evidence).all()
        auditor = replace(self, solve=audit.solve_alone) if alone else self
        part, summaries = Operation.run(auditor, engine, pooled, requests, options)
        columns = {**pooling.restored(part.columns), **found.columns()}
        return part._replace(columns=columns), [
            summary.model_copy(update=found.totals(own, classed_by, options.tolerance))
            for summary, own in zip(summaries, requests.slices(), strict=True)
        ]

    def _measure(self, engine: Engine, batch: Batch, options: DiversityOptions) -> Generations:
        embeds = self.classed_by(options) == "encoder" and _has_samples(batch).any()
        encoder = self.encoder() if embeds and self.encoder else None
        try:
            chosen = Classifier(encoder, self.verdicts, Budget.of(options))
            return Generations(engine, batch, chosen, options.audit)
        except UpstreamError as error:
            raise JudgeDownError(f"the embeddings server gave {error.for_sender}") from None


def _opener(settings: EncoderSettings, serving: bool) -> Callable[[], Encoder[Any]]:
    """Opens the encoder once, however many threads ask for it."""
    lock = Lock()

    @cache
    def opened() -> Encoder[Any]:
        from nashduel_service.models.identity import open_encoder

        try:
            return open_encoder(settings, _ENCODER_TOKENS)
        except InputError as error:
            if not serving:
                raise
            # It is the operator's fault and not the caller's, and it may name a private path.
            logging.getLogger(__name__).warning("The encoder cannot be opened: %s", error)
            raise JudgeDownError("its encoder cannot be opened; the log says why") from None

    def get() -> Encoder[Any]:
        with lock:
            return opened()

    return get


def _has_samples(batch: Batch) -> Flags:
    return texts_are_samples(batch) | batch.has_text("samples")


def _is_pooled(batch: Batch) -> Flags:
    """Which prompts are audited by their classes."""
    # Rewards beside preferences are an audit of the reward model, which needs each response.
    has_preferences = batch.voted | batch.has("probabilities") | batch.for_judge
    as_given = batch.has("policy_logprobs") | (batch.has("rewards") & has_preferences)
    return texts_are_samples(batch) & ~as_given


def _distinct_names(prompts: Validated, faults: Faults) -> None:
    """Samples that are pooled may be named by their texts, and so repeat a name."""
    if ORIGINALS in (batch := prompts.batch).numbers:
        others = batch.select(np.flatnonzero(~_is_pooled(batch)))
        needs.distinct_names(prompts._replace(batch=others), faults)


def _rule(broken: Callable[[Batch], Flags], message: str, field: str) -> needs.Rule:
    return needs.Rule(lambda prompts: broken(prompts.batch), message, field)


def _too_long(batch: Batch) -> Flags:
    total = sum(characters(field_of(batch, name)) for name in ("prompt", *TEXT_LISTS))
    return np.asarray(_has_samples(batch) & (total > MAX_CHARACTERS))


_SOMETHING_TO_MEASURE = (
    _rule(
        lambda batch: ~batch.has(*POLICIES["policy"], "rewards") & ~_has_samples(batch),
        "is missing; give samples (for a file, --samples), or else policy, policy_logprobs or "
        "counts, or rewards to audit a reward model alone (for a file, --responses)",
        "policy",
    ),
    _rule(
        lambda batch: batch.has_text("baseline_texts") & ~_has_samples(batch),
        "has no samples to be compared with; give samples, or texts without counts or a policy "
        "(for a file, --column ignore=NAME leaves out such a column)",
        "baseline_texts",
    ),
)
_LIMITS = (
    _rule(
        lambda batch: batch.has_text("samples") & batch.has(UNNAMED) & ~batch.has_texts,
        "are matched to the responses by what those say; give responses or texts",
        "samples",
    ),
    _rule(
        lambda batch: batch.sizes + field_of(batch, "samples").segments.lengths > MAX_RESPONSES,
        f"these and the responses are more than the limit of {MAX_RESPONSES:,}; give fewer",
        "samples",
    ),
    _rule(
        _too_long,
        f"the prompt's texts have more than the limit of {MAX_CHARACTERS:,} characters in all; "
        "give fewer samples, or shorten them",
        "texts",
    ),
)
_NO_JUDGE = _rule(
    _has_samples, "there is no chat judge here; choose words, or add --judge-url", "same_answer"
)
_NO_ENCODER = _rule(
    _has_samples,
    "there is no encoder here; choose words, or add --encoder-dir or --encoder-url",
    "same_answer",
)


def _needs(operation: Diversity | None, options: DiversityOptions) -> Sequence[needs.Need]:
    lacking = [] if operation and operation.samples_are_joined else [*_SOMETHING_TO_MEASURE]
    if options.same_answer == "judge" and not (operation and operation.scheduler):
        lacking.append(_NO_JUDGE)
    if options.same_answer == "encoder" and not (operation and operation.encoder):
        lacking.append(_NO_ENCODER)
    of_objective = [x for x in objectives.objective_needs(options) if x is not needs.distinct_names]
    return [needs.TAKES_SAMPLES, *lacking, *_LIMITS, _distinct_names, *of_objective]


_DRINKS = ["Tea.", "I would go with tea.", "tea", "Coffee, please."]

DIVERSITY = Diversity(
    catalogue.DIVERSITY,
    audit.solve,
    audit.describe,
    vectors=(*objectives.VECTORS, "policy"),
    matrices=audit.embeddings,
    needs=partial(_needs, None),
    work=objectives.work,
    examples={
        "a collapsed policy": {"prompts": [targets.SPLIT | {"counts": [999, 1]}]},
        "with a reward model": {
            "prompts": [targets.SPLIT | {"rewards": [0.9, 0.1], "policy_logprobs": [-38, -41]}]
        },
        "with embeddings": {
            "prompts": [{"counts": [1, 1, 1], "embeddings": [[1, 0], [1, 0], [0, 1]]}]
        },
        "samples, and a baseline's": {
            "prompts": [{"texts": ["Tea.", "Tea.", "tea", "Tea!"], "baseline_texts": _DRINKS}]
        },
        "samples beside votes": {"prompts": [targets.SPLIT | {"samples": _DRINKS}]},
    },
)
