"""A training run for a person: its progress, and then how good the model is."""

import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from nashduel_service.cli.render.summary import how_read
from nashduel_service.cli.render.text import heading, plain_console, printable, table
from nashduel_service.models.validation import Evaluation
from nashduel_service.readers.sources import Source
from nashduel_service.report.labellers_findings import about_dropped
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
        print(f"Epoch {epoch}: held-out log loss {loss:.4f}", file=sys.stderr)


def show_training(training: Training, source: Source, folder: Path) -> None:
    console = plain_console()
    title = f"Trained a {training.kind} model on {training.pairs:,} pairs, and saved it in {folder}"
    console.print(heading(printable(title)), "", sep="\n", soft_wrap=True)
    parts = {"Validation": training.validation, "Test": training.test}
    rows = [_row(name, metrics) for name, metrics in parts.items() if metrics]
    header = "", "Pairs", "Accuracy", "Log loss", "Calibration error"
    console.print(table([header, *rows], "left", "right", "right", "right", "right"), "")
    final = training.test or training.validation
    bins = [(f"{b.predicted:.1%}", f"{b.observed:.1%}", f"{b.pairs:,}") for b in final.calibration]
    console.print(table([("Predicted", "Observed", "Pairs"), *bins], "right", "right", "right"), "")
    for note in _notes(training, final, source):
        console.print(printable(note), soft_wrap=True)


def _row(name: str, metrics: Evaluation) -> tuple[str, ...]:
    accuracy = "–" if metrics.accuracy is None else f"{metrics.accuracy:.1%}"
    error = "" if metrics.log_loss_stderr is None else f" ± {metrics.log_loss_stderr:.4f}"
    loss = f"{metrics.log_loss:.4f}{error}"
    return name, f"{metrics.pairs:,}", accuracy, loss, f"{metrics.calibration_error:.3f}"


def _notes(training: Training, final: Evaluation, source: Source) -> Iterator[str]:
    if final.log_loss + 2 * (final.log_loss_stderr or math.inf) > math.log(2) - 1e-6:
        yield "The model is not clearly better than a coin, whose log loss is 0.6931."
    remedy = "" if training.test else "; --test-share gives a separate test"
    yield (
        f"Validation held out {training.split_by}s, and chose epoch {training.best_epoch} of "
        f"{training.epochs}, so it is a little optimistic{remedy}."
    )
    if training.out_of_fold:
        yield f"A training {training.split_by} is judged by a head that never saw it."
    else:
        yield "The model has seen all of these votes, so its agreement with them is no test of it."
    if training.split_by != "prompt":
        split = {
            "group": "they were split into groups that share no response",
            "row": "held-out responses may also have been trained on",
        }
        yield (
            f"All rows are one prompt, so {split[training.split_by]}. "
            "If a column names the prompts, add --column prompt=NAME."
        )
    if training.indistinguishable_pairs:
        yield f"Pairs that the encoder cannot tell apart: {training.indistinguishable_pairs:,}."
    if dropped := training.dropped_rows:
        yield f"Rows dropped, as self-comparisons or for having no value: {dropped:,}."
    yield from about_dropped(training.dropped_labellers)
    yield how_read(source)
