"""The payoff Ψ as an option: a name, or a user's table."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

import nashduel as nd
from nashduel_service.operations.options import Parameters

_MAX_KNOTS = 256
# Beyond these, rounding in the payoffs would exceed what a certificate allows.
_MAX_PAYOFF = 1e4
_LEAST_GAP = 1e-9

_Length = Field(strict=False, min_length=2, max_length=_MAX_KNOTS)


class PsiTable(Parameters):
    """A piecewise linear Ψ, constant beyond its ends."""

    knots: Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], _Length]
    values: Annotated[tuple[Annotated[float, Field(ge=-_MAX_PAYOFF, le=_MAX_PAYOFF)], ...], _Length]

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


def for_kernels(psi: Psi) -> nd.payoffs.Psi:
    """A table goes on level beyond 1 to a fixed length, so that all share one compiled kernel."""
    if isinstance(psi, str):
        return psi
    spare = _MAX_KNOTS - len(psi.knots)
    knots = np.concatenate([psi.knots, 2 + np.arange(spare)])
    return nd.payoffs.Table(knots, np.pad(psi.values, (0, spare), "edge"))
