"""The fields of a batch that judging reads and writes."""

from dataclasses import replace

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.ragged import Flags, Ints, Ragged, Segments, spans
from nashduel_service.schemas.options import Options


def for_service(batch: Batch, options: Options) -> Flags:
    """The prompts for the operator's judges. They join a request's own only where it has texts."""
    return batch.for_judge & batch.has_texts if options.panel else batch.for_judge


def disqualify(batch: Batch, prompts: Flags, refused: Flags) -> Batch:
    """The batch with its refused texts marked. `refused` covers the responses of `prompts`."""
    if not refused.any():
        return batch
    return with_field(batch, "disqualified", batch.sizes, prompts, refused)


def with_field(batch: Batch, name: str, sizes: Ints, prompts: Flags, new: np.ndarray) -> Batch:
    """The batch with `new` as the field of `prompts`. The other prompts keep their own."""
    segments = Segments(sizes * (prompts | batch.has(name)))
    values = np.empty(segments.lengths.sum())
    if own := batch.numbers.get(name):
        values[spans(segments.starts, own.segments.lengths)] = own.values
    values[segments.elements(prompts.nonzero()[0])] = new
    return replace(batch, numbers={**batch.numbers, name: Ragged(values, segments)})
