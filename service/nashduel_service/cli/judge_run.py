"""Judges a file into another, and keeps the verdicts beside it until all are in."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nashduel_service.cli.invocation import shell_word
from nashduel_service.cli.output import write_results
from nashduel_service.cli.render.text import printable
from nashduel_service.cli.streamed import StreamedAnswer
from nashduel_service.data.batch import Batch, Carried
from nashduel_service.data.tally import Grid
from nashduel_service.engine.engine import Engine
from nashduel_service.errors import InputError
from nashduel_service.judges.fields import without_unasked
from nashduel_service.judges.panel import Panel
from nashduel_service.judges.scheduler import JudgeQueue, JudgeScheduler
from nashduel_service.judges.stores import Journal
from nashduel_service.library import Input, stream_on
from nashduel_service.operations.common import copies
from nashduel_service.operations.common.answer import Answer, Part
from nashduel_service.operations.common.columns import Column, Lists
from nashduel_service.operations.common.operation import per_response
from nashduel_service.operations.preferences import PREFERENCES
from nashduel_service.ragged import Ragged, coalesce
from nashduel_service.readers.layouts import carried
from nashduel_service.report.text import counted
from nashduel_service.schemas.prompts import VECTORS


def judge_file(
    engine: Engine,
    judge: Panel,
    data: Input,
    options: Mapping[str, Any],
    output: Path,
    streamed: StreamedAnswer,
) -> str:
    """Write `output`, and return a summary for the terminal."""
    batches: list[Batch] = []
    operation = replace(PREFERENCES, on_batch=lambda _, batch, *rest: batches.append(batch))
    with _work_folder(output) as (journal, draft):
        scheduler = JudgeScheduler(judge, journal)
        answers, _ = stream_on(
            engine, operation, replace(data, keeps_texts=True), options, None, scheduler
        )
        write_results(_as_prompts(streamed.watch(answers), batches, scheduler), draft)
        draft.replace(output)
        if not _failed(scheduler):
            journal.clear()
    return "\n".join(map(printable, _summary(streamed.answer, scheduler, output)))


@contextmanager
def _work_folder(output: Path) -> Iterator[tuple[Journal, Path]]:
    """A hidden folder beside the output, for the verdicts and a draft. It stays if it has any."""
    folder = output.with_name(f".{output.name}.judging")
    try:
        folder.mkdir(exist_ok=True)
        with closing(Journal(folder / "verdicts.sqlite")) as journal:
            # What a killed run was writing. The journal's lock shows that it is no live one's.
            for draft in filter(Path.is_dir, folder.iterdir()):
                shutil.rmtree(draft)
            yield journal, folder / f"draft{output.suffix}"
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", str(output)) from None
    finally:
        with suppress(OSError):
            folder.rmdir()


def _as_prompts(
    answers: Iterable[Answer], batches: list[Batch], scheduler: JudgeScheduler
) -> Iterator[Answer]:
    """What `analyze` reads, for the batches that each answer has left in `batches`."""
    for answer in answers:
        yield Answer(list(map(_part, batches)), [], answer.summary)
        batches.clear()
    for queue in scheduler.queues:
        if _failed(queue) and not queue.outcomes["verdict"] + queue.outcomes["cached"]:
            raise InputError(f"the judge gave no verdict at all: {queue.last_error}")


def _part(batch: Batch) -> Part:
    """Both orders stay apart, so that `analyze` can report the order bias."""
    # A later command would take a fit's probabilities for the judge's verdicts.
    batch = without_unasked(batch)
    # Operations other than `rewards` need distinct names, so equal texts are written once.
    batch = copies.merged(_named_by_texts(batch))
    prompts = batch.prompt_texts
    ids = coalesce(batch.carried_values(Carried.PROMPT_ID), batch.ids, prompts)
    cells = batch.numbers["probabilities"].values if len(batch) else np.zeros(0)
    columns: dict[str, Column] = {
        "id": ids,
        "prompt": prompts,
        "responses": per_response(batch.responses.values, batch),
        "probabilities": per_response(Lists(cells, Grid.of(batch.responses.segments).rows), batch),
    }
    for name in VECTORS:
        if vector := batch.numbers.get(name):
            columns[name] = Lists(vector.values, vector.segments, empty_is_null=True)
    if (originals := carried.pack(batch)).any():
        columns["original"] = originals
    return Part(batch.index, columns)


def _named_by_texts(batch: Batch) -> Batch:
    """Responses that are only numbered take their texts as names, as those of a table do."""
    if not (texts := batch.texts.get("texts")):
        return batch
    names, segments = batch.responses.values.copy(), batch.responses.segments
    numbered = segments.count(names != segments.place.astype(str).astype(object)) == 0
    chosen = np.flatnonzero(numbered & batch.has_texts)
    names[segments.elements(chosen)] = texts.select(chosen).values
    return replace(batch, responses=Ragged(names, segments))


def _failed(calls: JudgeScheduler | JudgeQueue) -> int:
    return sum(calls.outcomes[name] for name in ("no_verdict", "refused", "failed"))


def _cause(scheduler: JudgeScheduler) -> str:
    return "; ".join(queue.last_error for queue in scheduler.queues if queue.last_error)


def _summary(answer: Answer, scheduler: JudgeScheduler, output: Path) -> Iterator[str]:
    counts, summary = scheduler.outcomes, answer.summary
    yield f"Judged {counted(summary.prompts, 'prompt')}, and wrote the preferences to {output}."
    yield f"Calls: {counts['verdict']:,} answered, and {counts['cached']:,} already known."
    if failed := _failed(scheduler):
        yield f"{failed:,} gave no verdict, and their pairs are missing: {_cause(scheduler)}."
        yield "A text that caused this is marked `disqualified`, and ranks last."
        yield "Run the same command again to ask only those."
    if (panel := summary.panel) and panel.disagreement is not None:
        yield (
            f"The judges disagree on {panel.disagreement:.0%} of pairs, and their majorities form "
            f"a cycle in {panel.cycles:,} of {panel.prompts:,} prompts."
        )
    if summary.failed:
        yield f"{summary.failed:,} prompts were left out, such as {answer.faults[0]}"
    yield "Next: See whether a reward model can represent them."
    yield f"  nashduel analyze {shell_word(str(output))}"
