"""From a file or a frame to a model's folder: read, split, embed, fit, measure and save."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from nashduel import models
from nashduel_service.engine.engine import shared_engine
from nashduel_service.errors import Fault, InputError
from nashduel_service.library import Input, without_flagged
from nashduel_service.models import saved
from nashduel_service.models.columns import EmbeddingColumns
from nashduel_service.models.destination import check_folder, draft_of_folder
from nashduel_service.models.encoder import number_rows
from nashduel_service.models.examples import Examples, read_examples
from nashduel_service.models.fingerprints import Seen
from nashduel_service.models.identity import as_input_error, open_encoder
from nashduel_service.models.model import Folds
from nashduel_service.models.validation import Evaluation, Split, SplitBy, measure, split
from nashduel_service.ragged import Flags
from nashduel_service.readers.sources import Source
from nashduel_service.schemas.input import InputSummary
from nashduel_service.schemas.results import DroppedLabellers
from nashduel_service.schemas.settings import EncoderSettings
from nashduel_service.schemas.training import Kind, TrainOptions

_log = logging.getLogger(__name__)


class FitReport(BaseModel):
    pairs: int = Field(description="Those that the saved model was trained on.")
    split_by: SplitBy
    folds: int
    out_of_fold: bool = Field(description="Whether a training prompt gets its fold's head.")
    epochs: int
    best_epoch: int
    validation: Evaluation = Field(description="These pairs chose the epoch, so it is optimistic.")
    test: Evaluation | None = Field(description="Of the saved model, on pairs that chose nothing.")
    indistinguishable_pairs: int = Field(description="Their two texts have the same embedding.")


class Training(FitReport):
    kind: Kind
    encoder: str | None
    dimensions: int
    prompt_dimensions: int
    prompts: int
    dropped_rows: int
    dropped_labellers: DroppedLabellers = None
    input: InputSummary

    def to_json(self) -> bytes:
        return self.model_dump_json().encode()


def read(data: Input) -> tuple[Examples, Source]:
    """Read all of `data` as labelled pairs of texts or embeddings."""
    data = replace(data, purpose="train")
    columns = EmbeddingColumns(data.reading.selection)
    with data.named_in_errors():
        blocks, files = columns.read(data.shards, data.reading), len(data.shards.files)
        source = Source(blocks, files, by_text=True, without_labellers=data.without_labellers)
        return read_examples(source, columns), source


def train_on(
    data: Input,
    folder: Path,
    settings: EncoderSettings,
    given: Mapping[str, Any],
    watch: Callable[[int, float], None] = lambda *_: None,
) -> tuple[Training, Source]:
    """Train a model and save it.

    Args:
        data: The file or frame of preferences.
        folder: Where to save the model. It may be new, empty or another model.
        settings: The encoder, if the responses are texts.
        given: Any fields of `TrainOptions`.
        watch: Called with each epoch and its held-out log loss.

    Returns:
        The report, and the source, which says how the data was read.
    """
    options = TrainOptions.parse(given)
    check_folder(folder)
    if options.drop_flagged:
        data = without_flagged(shared_engine(), data)
    examples, source = read(data)
    with data.named_in_errors():
        parts = split(
            examples.group,
            examples.a,
            examples.b,
            options.test_share,
            options.seed,
            options.out_of_fold,
        )

    encoder = open_encoder(settings, options.encoder_tokens) if examples.are_texts else None
    with as_input_error():
        pairs = examples.embed(encoder, partial(data.progress, "Embedding"))
    sizes = pairs.responses.shape[1], pairs.prompts.shape[1]
    shape = saved.Shape(options.kind, *sizes, options.hidden, options.rank)

    def advance(epoch: int, loss: float) -> None:
        data.progress("Training", epoch / options.max_epochs)
        watch(epoch, loss)

    head, folds, outcome = _fit(shape, pairs, parts, options, advance)
    training = Training(
        **dict(outcome),
        kind=shape.kind,
        encoder=encoder.name if encoder else None,
        dimensions=shape.dimensions,
        prompt_dimensions=shape.prompt_dimensions,
        prompts=int(examples.group.max()) + 1,
        dropped_rows=examples.dropped_rows,
        dropped_labellers=sorted(data.without_labellers) if options.drop_flagged else None,
        input=source.summary,
    )
    with draft_of_folder(folder) as draft:
        record = {"options": options.model_dump(), **outcome.model_dump()}
        saved.write(draft, shape, head, encoder, record, folds)
    return training, source


def _fit(
    shape: saved.Shape,
    pairs: models.Pairs,
    parts: Split,
    options: TrainOptions,
    watch: Callable[[int, float], None],
) -> tuple[models.RewardHead, Folds | None, FitReport]:
    """Fit the heads to all but the test pairs, and measure them on what each did not see."""
    learnt, fold = _select(pairs, ~parts.test), parts.fold[~parts.test]
    fit = models.fit(
        shape.build(options.seed),
        _cap_labels(learnt),
        fold,
        seed=options.seed,
        max_epochs=options.max_epochs,
        learning_rate=options.learning_rate,
        watch=watch,
    )
    if not np.isfinite(fit.losses).all():
        raise InputError(Fault("training diverged; lower it", "learning_rate"))
    if not fit.best_epoch:
        _log.warning("Nothing that was learnt held on held-out pairs, so every pair will get 0.5")

    def on(chosen: Flags, log_odds: object) -> Evaluation:
        known = pairs.label[chosen], pairs.weight[chosen], parts.unit[chosen]
        return measure(np.asarray(log_odds, float), *known)

    test = None
    if parts.test.any():
        test = on(parts.test, models.log_odds(fit.head, _select(pairs, parts.test)))
    folds = None
    # Split by row, every fold's head has seen the one prompt and its responses.
    if options.out_of_fold and parts.by != "row":
        folds = Folds(fit.fold_heads, Seen.of(fit.head, pairs, parts.fold))
    embedding = number_rows(pairs.responses)
    outcome = FitReport(
        pairs=len(fold),
        split_by=parts.by,
        folds=int(fold.max()) + 1,
        out_of_fold=folds is not None,
        epochs=len(fit.losses) - 1,
        best_epoch=fit.best_epoch,
        validation=on(parts.fold >= 0, fit.log_odds[fold >= 0]),
        test=test,
        indistinguishable_pairs=np.sum(embedding[pairs.a] == embedding[pairs.b]),
    )
    return fit.head, folds, outcome


def _cap_labels(pairs: models.Pairs) -> models.Pairs:
    """Cap labels by Laplace's rule: n votes in all support a probability of (n + 1) / (n + 2).

    Held-out votes cannot stop a head on a few unanimous ones, since they agree with it too.
    """
    doubt = 1 / (max(len(pairs.label), pairs.weight.sum()) + 2)
    return pairs._replace(label=np.clip(pairs.label, doubt, 1 - doubt))


def _select(pairs: models.Pairs, kept: Flags) -> models.Pairs:
    """With their own embeddings alone, so that even the scaling sees nothing of the others."""
    prompts, prompt = np.unique(pairs.prompt[kept], return_inverse=True)
    responses, sides = np.unique([pairs.a[kept], pairs.b[kept]], return_inverse=True)
    a, b = sides.reshape(2, -1)
    tables = pairs.prompts[prompts], pairs.responses[responses]
    return models.Pairs(*tables, prompt, a, b, pairs.label[kept], pairs.weight[kept])
