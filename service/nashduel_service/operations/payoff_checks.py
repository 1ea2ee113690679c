"""Which guarantees of the Nash policy survive a change of payoff."""

from math import isnan

import nashduel as nd
from nashduel_service.engine.device import precision
from nashduel_service.operations.call import Call
from nashduel_service.operations.options import Parameters
from nashduel_service.operations.psi import Psi, for_kernels
from nashduel_service.operations.results import Schema


class PayoffChecksRequest(Parameters):
    psi: Psi


class Guarantee(Schema):
    holds: bool
    fails_at: float | None
    """A preference t at which its condition fails."""


class PayoffChecks(Schema):
    """At τ = 0, for preferences without ties. With c = Ψ(½), each needs Ψ(t) < c for t < ½."""

    condorcet: Guarantee
    """A Condorcet winner gets all the mass. It needs Ψ(t) ≥ c for t ≥ ½."""
    mixed: Guarantee
    """That, and the policy is mixed when there is no winner. It needs Ψ(t) + Ψ(1 − t) ≥ 2c."""
    smith: Guarantee
    """All the mass is in the Smith set. It needs Ψ(t) + Ψ(1 − t) = 2c."""


def check(request: PayoffChecksRequest) -> PayoffChecks:
    with precision():
        guarantees = nd.payoffs.check(for_kernels(request.psi))._asdict()
        return PayoffChecks(**{name: _named(found) for name, found in guarantees.items()})


def _named(found: nd.payoffs.Guarantee) -> Guarantee:
    t = float(found.fails_at)
    return Guarantee(holds=bool(found.holds), fails_at=None if isnan(t) else t)


PAYOFF_CHECKS = Call(
    "Which guarantees a payoff Ψ keeps, and where its conditions fail.",
    PayoffChecksRequest,
    PayoffChecks,
    check,
    cost=lambda _: 64.0,
    examples={
        "named": {"psi": "logit"},
        "table": {"psi": {"knots": [0, 0.5, 1], "values": [0, 0.25, 1]}},
    },
)
