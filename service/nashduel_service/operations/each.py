"""Runs an operation on a request in pieces, or on several requests at once."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.data.validate import Validated
from nashduel_service.engine.interruption import stop_if_abandoned
from nashduel_service.operations.answer import Answer
from nashduel_service.operations.operation import _CELLS_A_BATCH, Operation
from nashduel_service.operations.options import Options
from nashduel_service.operations.results import Summary
from nashduel_service.ragged import Runs


def run_admitted(
    operation: Operation[Any], pieces: Iterable[Validated], options: Options
) -> Answer:
    parts, summaries, faults = [], [], []
    for prompts in pieces:
        faults += prompts.faults
        for batch in prompts.batch.split(_CELLS_A_BATCH):
            stop_if_abandoned()
            part, summary = operation.run_batch(batch, options)
            parts.append(part)
            summaries.append(summary)
    summary = sum(summaries[1:], summaries[0])
    summary.failed = len(faults)
    return Answer(parts, faults, summary)


def run_each(
    operation: Operation[Any], batch: Batch, requests: Runs, options: Options
) -> Iterator[tuple[bytes, Summary]]:
    """The body and the summary of each run of prompts."""
    for start, end in zip(requests.starts, requests.ends, strict=True):
        prompts = Validated(batch.select(np.arange(start, end)), [])
        answer = run_admitted(operation, [prompts], options)
        yield answer.to_json(), answer.summary
