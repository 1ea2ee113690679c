"""Small requests, which are validated, computed and encoded together.

Most of what one prompt costs is the same for a hundred. Each request still gets the answer, or
the error, that it would have got alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Self

import msgspec
import numpy as np

from nashduel_service.api.formats import JSON, JSON_WRITER
from nashduel_service.api.orders import COMMON_WIDTH, RESULT_BYTES, Order, lane_for, track_width
from nashduel_service.api.single import Bulk
from nashduel_service.api.tasks import Outcome, Reply, Task
from nashduel_service.data.budget import Cost
from nashduel_service.data.prompts import read_prompts
from nashduel_service.errors import Fault, InputError
from nashduel_service.ragged import Runs


class Small(Task):
    lane = "small"

    def __init__(
        self, order: Order, texts: Sequence[msgspec.Raw], size: int, width: int = COMMON_WIDTH
    ) -> None:
        self._order, self._texts, self._bytes, self._width = order, texts, size, width
        self.size = size + RESULT_BYTES * len(texts)
        self.kernels, self.kin = (order.variant, width), order

    def run(self, others: Sequence[Self]) -> Sequence[Outcome]:
        tasks, order = [self, *others], self._order
        requests = Runs(np.array([len(task._texts) for task in tasks]))
        texts = list(chain.from_iterable(task._texts for task in tasks))
        batch, faults, *_ = order.admit(read_prompts(texts, report=True))

        first_faults = {
            int(requests.owner[fault.prompt]): replace(
                fault, prompt=int(requests.place[fault.prompt])
            )
            for fault in reversed(faults)
        }
        owner = requests.owner[batch.index]
        costs = order.costs(batch, Runs(np.bincount(owner, minlength=len(tasks))))
        diverted = [
            task._divert(first_faults.get(index), cost)
            for index, (task, cost) in enumerate(zip(tasks, costs, strict=True))
        ]
        staying = np.array([outcome is None for outcome in diverted])
        if not staying.any():
            return [outcome for outcome in diverted if outcome]
        if not staying.all():
            batch = batch.select(staying[owner].nonzero()[0])

        # A summary names a prompt by its place in its own request.
        batch = replace(batch, index=requests.place[batch.index])
        answers = order.operation.run_merged(batch, Runs(requests.lengths[staying]), order.options)
        replies = (Reply.of([body], JSON, summary) for body, summary in answers)
        return [outcome or next(replies) for outcome in diverted]

    def _divert(self, fault: Fault | None, cost: Cost) -> Outcome | None:
        """What becomes of a request that cannot be answered with the others."""
        order = self._order
        if fault and not order.reports:
            return InputError(fault)
        try:
            cost.check(order.limits)
        except InputError as error:
            return InputError(error.fault)
        if fault or cost.judged or lane_for(cost) != "small":
            return Bulk.of_texts(order, self._texts, self._bytes, JSON_WRITER)
        if track_width(cost) != self._width:
            return Small(order, self._texts, self._bytes, track_width(cost))
        return None
