"""How varied a policy or a checkpoint's samples are, and how faithful to the preferences.

| Module | Job |
| --- | --- |
| `needs` | says what a prompt must have |
| `sets` | picks the texts to measure together, at equal counts for a comparison |
| `words`, `ngrams` | count what those texts have in common |
| `equivalence`, `mentions`, `classifier` | give the odds that two are the same answer |
| `measures`, `generations` | turn that into each prompt's measures, and into results and totals |
| `pooling`, `audit` | make a policy of the classes, and hold any policy to its target |
"""

import logging
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from threading import Lock
from typing import Any, Self

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.data.budget import OwnCost
from nashduel_service.engine.buckets import widths_for
from nashduel_service.engine.engine import Engine
from nashduel_service.errors import InputError, JudgeDownError, UpstreamError
from nashduel_service.judges.scheduler import JudgeScheduler, PendingJudgement
from nashduel_service.models.encoder import Encoder
from nashduel_service.operations import targets
from nashduel_service.operations.common import objectives
from nashduel_service.operations.common.answer import Part
from nashduel_service.operations.common.operation import Operation
from nashduel_service.operations.diversity import audit, classifier
from nashduel_service.operations.diversity.classifier import Classifier, Question
from nashduel_service.operations.diversity.generations import Generations
from nashduel_service.operations.diversity.needs import required
from nashduel_service.operations.diversity.ngrams import characters
from nashduel_service.operations.diversity.pooling import (
    CLASSES,
    ClassPooling,
    is_pooled,
    with_matched_counts,
)
from nashduel_service.operations.diversity.sets import (
    field_of,
    has_samples,
    samples_of,
)
from nashduel_service.ragged import Segments
from nashduel_service.schemas import catalogue
from nashduel_service.schemas.diversity import DiversityOptions
from nashduel_service.schemas.generations import ClassedBy
from nashduel_service.schemas.results import Summary
from nashduel_service.schemas.settings import EncoderSettings

_ENCODER_TOKENS = 256
# A character's cost, in matrix cells: to count it, to compare it in a pair of texts, to embed it.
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
        `samples_are_joined` says that they come from a second file, which may lack some prompts.
        """
        chosen = bool(encoder.folder or encoder.url)
        members = scheduler.judge.members if scheduler else ()
        for_a_model = any(member.judge.kind == "model" for member in members)
        equipped = replace(
            self,
            scheduler=scheduler if scheduler and scheduler.judge.has_chat else None,
            encoder=_opener(encoder, serving=not download) if chosen or download else None,
            encoder_is_chosen=chosen and not for_a_model,
        )
        needs = partial(
            required,
            has_judge=bool(equipped.scheduler),
            has_encoder=bool(equipped.encoder),
            samples_are_joined=samples_are_joined,
        )
        return replace(equipped, needs=needs)

    def classed_by(self, options: DiversityOptions) -> ClassedBy:
        if options.same_answer != "auto":
            return options.same_answer
        return "judge" if self.scheduler else "encoder" if self.encoder_is_chosen else "words"

    def judges_responses(self, options: DiversityOptions) -> bool:
        return options.audit

    def asks_judge(self, options: DiversityOptions) -> bool:
        return self.scheduler is not None and self.classed_by(options) == "judge"

    def own_cost(self, batch: Batch, options: DiversityOptions) -> OwnCost | None:
        if not has_samples(batch).any():
            return None
        by_encoder, cells = self.classed_by(options) == "encoder", np.zeros(len(batch))
        samples, sizes, scratch = field_of(batch, "samples"), batch.sizes, np.zeros(len(batch))
        for texts, others in (
            (samples_of(batch), 0),
            (field_of(batch, "baseline_texts"), 0),
            (samples, sizes * batch.has_text("samples")),
        ):
            count = texts.segments.lengths + others
            pairs = widths_for(count) ** 2 * (count > 0)
            each = _TO_COUNT + _TO_MULTIPLY * pairs + _TO_EMBED * by_encoder
            length = characters(texts)
            cells += pairs + each * length
            scratch += _BYTES_A_CHARACTER * length
        if not self.asks_judge(options):
            return OwnCost(cells, np.zeros(len(batch), np.int64), scratch)
        return OwnCost(cells, classifier.count_questions(batch, options), scratch)

    def with_judge_answers(
        self, batches: Iterable[Batch], options: DiversityOptions
    ) -> Generator[PendingJudgement, None, Self]:
        if not (self.scheduler and self.asks_judge(options)):
            return self
        verdicts = yield from classifier.ask_judge(self.scheduler, batches, options)
        return replace(self, verdicts=verdicts)

    def run(
        self, engine: Engine, batch: Batch, requests: Segments, options: DiversityOptions
    ) -> tuple[Part, list[Summary]]:
        found, classed_by = self._measure(engine, batch, options), self.classed_by(options)
        rows = np.flatnonzero(is_pooled(batch))
        pooling = ClassPooling(batch, rows, found.partition.select(rows).values, options.audit)
        pooled = with_matched_counts(pooling.batch, found.matches)

        evidence = pooled.voted | pooled.has("probabilities", "rewards")
        alone = len(pooled) and (pooled.has(CLASSES) & ~evidence).all()
        # Samples with no votes or rewards have no target, so its kernels need not be compiled.
        auditor = replace(self, solve=audit.solve_alone) if alone else self
        part, summaries = Operation.run(auditor, engine, pooled, requests, options)
        columns = {**pooling.restored(part.columns), **found.columns()}
        return part._replace(columns=columns), [
            summary.model_copy(update=found.totals(own, classed_by, options.tolerance))
            for summary, own in zip(summaries, requests.slices(), strict=True)
        ]

    def _measure(self, engine: Engine, batch: Batch, options: DiversityOptions) -> Generations:
        embeds = self.classed_by(options) == "encoder" and has_samples(batch).any()
        encoder = self.encoder() if embeds and self.encoder else None
        try:
            return Generations(engine, batch, Classifier(options, encoder, self.verdicts))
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


_DRINKS = ["Tea.", "I would go with tea.", "tea", "Coffee, please."]

DIVERSITY = Diversity(
    catalogue.DIVERSITY,
    audit.solve,
    audit.describe,
    vectors=(*objectives.VECTORS, "policy"),
    matrices=audit.embeddings,
    needs=required,
    work=objectives.work,
    warm_request=lambda n: {"prompts": [{"texts": [f"sample {number}" for number in range(n)]}]},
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
