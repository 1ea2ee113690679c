"""A training run for a person: its progress, and then how good the model is."""

import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from nashduel_service.cli.invocation import shell_word
from nashduel_service.cli.render.reading import NAME_THE_PROMPTS, about_dropped, how_read
from nashduel_service.cli.render.text import (
    Paragraphs,
    finding,
    lines,
    show,
    table,
)
from nashduel_service.models.validation import Evaluation
from nashduel_service.readers.sources import Source
from nashduel_service.report.findings import Finding
from nashduel_service.report.text import counted
from nashduel_service.training import Training

_EPOCHS_A_LINE = 5


def embedding_log() -> Callable[[str, float], None]:
    """Takes progress, and logs each tenth of the embedding."""
    tenths = {0}

    def log(stage: str, share: float) -> None:
        if stage == "Embedding" and (tenth := int(share * 10)) not in tenths:
            tenths.add(tenth)
            print(f"Embedding: {tenth / 10:.0%}", file=sys.stderr)

    return log


def log_epoch(epoch: int, loss: float) -> None:
    if epoch and not epoch % _EPOCHS_A_LINE:
        print(f"Epoch {epoch}: held-out log loss {loss:.4f}, on smoothed labels", file=sys.stderr)


def show_training(training: Training, source: Source, folder: Path) -> None:
    show(_paragraphs(training, folder), _notes(training, source))


def _paragraphs(training: Training, folder: Path) -> Paragraphs:
    final = training.test or training.validation
    useful = final.log_loss + 2 * (final.log_loss_stderr or math.inf) <= math.log(2) - 1e-6
    held_out = counted(final.pairs, "held-out pair")
    verdict = "Not yet: it is not clearly better than a coin, whose log loss is 0.6931."
    if useful:
        verdict = f"Yes: on {held_out}, its accuracy is {_accuracy(final)}."
    yield from finding(Finding("Does the model predict votes that it has not seen?", verdict, []))

    pairs = counted(training.pairs, "pair")
    advice = "Collect more votes, or try another encoder, before you rely on it."
    if useful:
        advice = f"Add --model {shell_word(str(folder))} to judge, analyze, targets or export."
    yield lines(
        f"Trained a {training.kind} model on {pairs}, and saved it in {folder}", f"Next: {advice}"
    )
    parts = {"Validation": training.validation, "Test": training.test}
    rows = [_row(name, metrics) for name, metrics in parts.items() if metrics]
    header = "", "Pairs", "Accuracy", "Log loss", "Calibration error"
    yield table([header, *rows], "left", "right", "right", "right", "right")
    bins = [(f"{b.predicted:.1%}", f"{b.observed:.1%}", f"{b.pairs:,}") for b in final.calibration]
    yield table([("Its confidence", "How often right", "Pairs"), *bins], "right", "right", "right")


def _accuracy(metrics: Evaluation) -> str:
    return "–" if metrics.accuracy is None else f"{metrics.accuracy:.1%}"


def _row(name: str, metrics: Evaluation) -> tuple[str, ...]:
    error = "" if metrics.log_loss_stderr is None else f" ± {metrics.log_loss_stderr:.4f}"
    loss = f"{metrics.log_loss:.4f}{error}"
    return name, f"{metrics.pairs:,}", _accuracy(metrics), loss, f"{metrics.calibration_error:.3f}"


def _notes(training: Training, source: Source) -> Iterator[str]:
    remedy = "" if training.test else "; --test-share gives a separate test"
    yield (
        f"Validation held out {training.split_by}s, and chose epoch {training.best_epoch} of "
        f"{training.epochs}, so it is a little optimistic{remedy}."
    )
    if training.out_of_fold:
        yield f"A {training.split_by} of this input is judged by a copy trained without it."
    else:
        yield "The model has seen all of these votes, so its agreement with them is no test of it."
    if training.split_by != "prompt":
        split = {
            "group": "they were split into groups that share no response",
            "row": "held-out responses may also have been trained on",
        }
        yield f"All rows are one prompt, so {split[training.split_by]}. {NAME_THE_PROMPTS}"
    if training.indistinguishable_pairs:
        yield f"Pairs that the encoder cannot tell apart: {training.indistinguishable_pairs:,}."
    yield from about_dropped(training.dropped_labellers, training.dropped_rows)
    yield how_read(source)
