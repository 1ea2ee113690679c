"""Requests that are computed on their own: bulk JSON, Arrow, and calls that take no prompts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import msgspec

from nashduel_service.api.admission import check_size
from nashduel_service.api.formats import ARROW, JSON, Envelope, to_arrow
from nashduel_service.api.lanes import LaneName, Outcome, Reply, Task
from nashduel_service.api.orders import (
    COMMON_WIDTH,
    RESULT_BYTES,
    Order,
    lane_by_size,
    lane_for,
    track_width,
)
from nashduel_service.data.arrow.extent import measure
from nashduel_service.data.budget import Cost, check_limit, cost_of
from nashduel_service.data.decode import split_request
from nashduel_service.data.pieces import Piece, arrow_pieces, json_pieces
from nashduel_service.data.validate import Validated
from nashduel_service.engine.interruption import stop_if_abandoned
from nashduel_service.errors import InputError
from nashduel_service.limits import Limits
from nashduel_service.operations.each import run_admitted
from nashduel_service.operations.operation import Operation

# Beyond this many values, a piece is let go once it is checked, and read again in its turn.
_VALUES_KEPT = 2**22


class Step(Task):
    """Any function, as a task."""

    def __init__(self, lane: LaneName, size: int, function: Callable[[], Reply | Task]) -> None:
        self.lane, self.size, self._function = lane, size, function

    def run(self, others: Sequence[Self]) -> Sequence[Outcome]:
        return [self._function()]


@dataclass
class Bulk(Task):
    order: Order
    cut: Callable[[], list[Piece]]
    arrow_answer: bool
    size: int
    lane: LaneName
    width: int = COMMON_WIDTH

    def __post_init__(self) -> None:
        self.kernels = self.order.variant, self.width

    @classmethod
    def of_texts(cls, order: Order, texts: Sequence[msgspec.Raw], size: int, arrow: bool) -> Self:
        cut = partial(json_pieces, texts, order.limits)
        return cls(order, cut, arrow, size + RESULT_BYTES * len(texts), lane_by_size(size))

    def run(self, others: Sequence[Self]) -> Sequence[Outcome]:
        pieces = self.cut()
        kept, cost = self._check(pieces)
        if self.lane != "large":
            if lane_for(cost) == "large":
                return [replace(self, lane="large")]
            if track_width(cost) != self.width:
                return [replace(self, width=track_width(cost))]
        admitted = (kept.pop(0) if kept else piece.read(self.order.admit) for piece in pieces)
        answer = run_admitted(self.order.operation, admitted, self.order.options)
        stop_if_abandoned()
        body = to_arrow(answer) if self.arrow_answer else answer.to_json()
        return [Reply.of(body, ARROW if self.arrow_answer else JSON, answer.summary)]

    def _check(self, pieces: Sequence[Piece]) -> tuple[list[Validated], Cost]:
        """Hold every prompt to the rules and the budget, before any is computed."""
        kept: list[Validated] = []
        cost, values = Cost(), 0
        for piece in pieces:
            stop_if_abandoned()
            prompts = piece.read(self.order.admit)
            if prompts.faults and not self.order.reports:
                raise InputError(prompts.faults[0])
            cost += cost_of(prompts.batch, self.order.work)
            cost.check(self.order.limits)
            values += piece.values
            if values <= _VALUES_KEPT or not kept:
                kept.append(prompts)
        return kept, cost


def open_bulk(operation: Operation[Any], limits: Limits, body: bytes, envelope: Envelope) -> Task:
    """Refuse what a glance at a body can refuse, so that it need not wait behind large work."""
    if not envelope.arrow_body:
        texts, given = split_request(body, limits.prompts)
        order = Order.of(operation, envelope.options(given), limits)
        return Bulk.of_texts(order, texts, len(body), envelope.arrow_answer)
    order = Order.of(operation, envelope.options({}), limits)
    rows, size = measure(body)
    check_limit(rows, limits.prompts, "prompts")
    check_size(size, limits.body_bytes, "once decompressed, a body")
    cut = partial(arrow_pieces, body, limits)
    held = max(size, len(body)) + RESULT_BYTES * rows
    return Bulk(order, cut, envelope.arrow_answer, held, lane_by_size(size))
