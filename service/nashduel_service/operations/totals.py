"""The fields of a summary, in a form that can be totalled over any run of a batch's prompts."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from nashduel_service.ragged import Flags, Ints, Runs

Total: TypeAlias = Flags | Ints | Callable[[slice], Any]
"""A flag or a count for each prompt, to be summed; or what gives the total of some prompts."""


def add_up(totals: Mapping[str, Total], requests: Runs) -> Iterator[dict[str, Any]]:
    """The totals of each run of prompts."""
    counts = {name: total for name, total in totals.items() if not callable(total)}
    others = [(name, total) for name, total in totals.items() if callable(total)]
    running = np.zeros((len(counts), 1 + len(requests.owner)), np.int64)
    np.cumsum(list(counts.values()), axis=1, dtype=np.int64, out=running[:, 1:])
    sums = (running[:, requests.ends] - running[:, requests.starts]).T.tolist()
    for summed, prompts in zip(sums, requests.slices(), strict=True):
        yield dict(zip(counts, summed, strict=True)) | {n: total(prompts) for n, total in others}
