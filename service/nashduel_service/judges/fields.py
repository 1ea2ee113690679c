"""The fields of a batch that judging reads and writes."""

from dataclasses import replace

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.ragged import Flags, Ints, Ragged, Segments, spans
from nashduel_service.schemas.options import Options

UNASKED = "unasked"
"""A key of `Batch.numbers`: 1 for each cell of `probabilities` whose pair no judge was asked."""


def for_service(batch: Batch, options: Options) -> Flags:
    """The prompts for the operator's judges. They join a request's own only where it has texts."""
    return batch.for_judge & batch.has_texts if options.panel else batch.for_judge


def disqualify(batch: Batch, prompts: Flags, refused: Flags) -> Batch:
    """The batch with its refused texts marked. `refused` covers the responses of `prompts`."""
    if not refused.any():
        return batch
    return with_field(batch, "disqualified", batch.sizes, prompts, refused)


def without_unasked(batch: Batch) -> Batch:
    """The batch with no probability for the pairs that only a fit has filled in."""
    if UNASKED not in batch.numbers:
        return batch
    numbers = dict(batch.numbers)
    unasked, stated = numbers.pop(UNASKED), numbers["probabilities"]
    cells = spans(stated.segments.starts, unasked.segments.lengths)
    values = stated.values.copy()
    values[cells[unasked.values > 0]] = np.nan
    return replace(batch, numbers=numbers | {"probabilities": Ragged(values, stated.segments)})


def with_field(batch: Batch, name: str, sizes: Ints, prompts: Flags, new: np.ndarray) -> Batch:
    """The batch with `new` as the field of `prompts`. The other prompts keep their own."""
    segments = Segments(sizes * (prompts | batch.has(name)))
    values = np.empty(segments.lengths.sum())
    if own := batch.numbers.get(name):
        values[spans(segments.starts, own.segments.lengths)] = own.values
    values[segments.elements(prompts.nonzero()[0])] = new
    return replace(batch, numbers={**batch.numbers, name: Ragged(values, segments)})
