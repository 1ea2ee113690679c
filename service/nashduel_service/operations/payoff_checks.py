"""Which guarantees of the Nash policy survive a change of payoff."""

from math import isnan

import nashduel as nd
from nashduel_service.data.budget import Cost
from nashduel_service.engine.engine import Engine
from nashduel_service.operations.common.operation import WholeOperation
from nashduel_service.operations.nash import for_kernels
from nashduel_service.schemas.payoffs import Guarantee, PayoffChecks, PayoffChecksRequest


def check(engine: Engine, request: PayoffChecksRequest) -> PayoffChecks:
    guarantees = engine.call(nd.payoffs.check, for_kernels(request.psi))._asdict()
    return PayoffChecks(**{name: _named(found) for name, found in guarantees.items()})


def _named(found: nd.payoffs.Guarantee) -> Guarantee:
    t = float(found.fails_at)
    return Guarantee(holds=bool(found.holds), fails_at=None if isnan(t) else t)


PAYOFF_CHECKS = WholeOperation(
    "Which guarantees a payoff Ψ keeps, and where its conditions fail.",
    PayoffChecksRequest,
    PayoffChecks,
    lambda engine, options, _: check(engine, options),
    cost=lambda *_: Cost(cells=64),
    examples={
        "named": {"psi": "logit"},
        "table": {"psi": {"knots": [0, 0.5, 1], "values": [0, 0.25, 1]}},
    },
)
