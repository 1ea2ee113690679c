"""The payoff Ψ as an option, and the guarantees that a payoff keeps."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from nashduel_service.schemas.options import Parameters
from nashduel_service.schemas.results import Schema

MAX_KNOTS = 256
# Beyond these, rounding in the payoffs would exceed what a certificate allows.
_MAX_PAYOFF = 1e4
_LEAST_GAP = 1e-9
_Length = Field(strict=False, min_length=2, max_length=MAX_KNOTS)


class PsiTable(Parameters):
    """A piecewise linear Ψ, constant beyond its ends."""

    knots: Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], _Length] = Field(
        description="Preferences from 0 to 1, in rising order."
    )
    values: Annotated[
        tuple[Annotated[float, Field(ge=-_MAX_PAYOFF, le=_MAX_PAYOFF)], ...], _Length
    ] = Field(description="The payoff at each knot.")

    @model_validator(mode="after")
    def _is_a_function(self) -> Self:
        if len(self.knots) != len(self.values):
            raise ValueError("give one value for each knot")
        if any(high - low < _LEAST_GAP for low, high in pairwise(self.knots)):
            raise ValueError(f"each knot must exceed the one before by at least {_LEAST_GAP:g}")
        return self


def _name_or_table(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Spare the user a complaint from each side of the union."""
    if isinstance(value, dict):
        return PsiTable.model_validate(value)
    try:
        return validate(value)
    except ValidationError:
        table = '{"knots": [0, 0.5, 1], "values": [0, 0.25, 1]}'
        raise ValueError(f"must be identity, logit, sign, or a table such as {table}") from None


Psi = Annotated[
    Literal["identity", "logit", "sign"] | PsiTable,
    WrapValidator(_name_or_table),
    Field(description="The payoff Ψ(P) that replaces the preference P: a name, or a table."),
]


class PayoffChecksRequest(Parameters):
    psi: Psi


class Guarantee(Schema):
    holds: bool
    """Whether this payoff keeps the guarantee."""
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
