"""What a simulation takes and gives."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NoReturn, Self, get_args

from pydantic import Field

from nashduel_service.errors import Fault, InputError
from nashduel_service.schemas.options import Parameters
from nashduel_service.schemas.results import Schema

Measure = Literal[
    "winner", "cycle", "smith_set_size", "nash_support_size", "misspecification", "cyclic_energy"
]
MEASURES: tuple[Measure, ...] = get_args(Measure)

MAX_RESPONSES = 1_000_000
MAX_LABELLERS = 10_000
# Every utility of a trial has a random word of its own.
MAX_UTILITIES = 2_000_000_000
MAX_TRIALS = 1_000_000_000
MAX_POINTS = 256
MAX_GROUPS = 16
# In float32, larger rewards would round the labellers' noise away.
MAX_REWARD = 100
# All but the winner need a matrix. Up to the first size they are measured unless told otherwise.
USUAL_MATRIX, MAX_MATRIX = 128, 384

_Responses = Annotated[int, Field(ge=1, le=MAX_RESPONSES)]
_Labellers = Annotated[int, Field(ge=1, le=MAX_LABELLERS)]
_Rewards = Annotated[
    list[Annotated[float, Field(ge=-MAX_REWARD, le=MAX_REWARD)]], Field(min_length=1)
]
Basis = Literal["exact", "many labellers"]


class SimulationRequest(Parameters):
    responses: Annotated[list[_Responses], Field(min_length=1)] | _Responses = Field(
        description="One number of responses, or several."
    )
    labellers: Annotated[list[_Labellers], Field(min_length=1)] | _Labellers = Field(
        description="One number of labellers, or several. Each ranks all the responses."
    )
    trials: int = Field(10_000, ge=2, le=MAX_TRIALS, description="At each point of the grid.")
    seed: int = Field(0, ge=0, lt=2**32, description="Decides the trials.")
    measures: Annotated[list[Measure], Field(min_length=1)] | None = Field(
        None,
        description=f"By default all, and beyond {USUAL_MATRIX} responses the winner alone.",
    )
    spread: float = Field(
        0.0,
        ge=0,
        le=MAX_REWARD,
        description="The deviation of normal Plackett–Luce rewards, drawn for each group and "
        "trial. With 0 and no `rewards`, rankings are uniform.",
    )
    rewards: Annotated[list[_Rewards], Field(min_length=1, max_length=MAX_GROUPS)] | None = Field(
        None, description="Fixed Plackett–Luce rewards: a list over the responses for each group."
    )
    groups: (
        Annotated[
            list[Annotated[float, Field(gt=0, le=1e15)]], Field(min_length=1, max_length=MAX_GROUPS)
        ]
        | None
    ) = Field(None, description="The relative size of each group of labellers; equal by default.")
    independent: bool = Field(
        False, description="A labeller judges each pair afresh, instead of giving one ranking."
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        grid = {name: [values[name]] for name in ("responses", "labellers") if name in values}
        listed = {name: x for name, x in grid.items() if not isinstance(x[0], list)}
        try:
            request = super().parse({**values, **listed})
        except InputError as error:
            # Pydantic's place goes on into the members of a union, which mean nothing to a user.
            _refuse((error.fault.field or "").partition(".")[0], error.fault.message)
        request._check_grid()
        request._check_population()
        return request

    @property
    def all_responses(self) -> list[int]:
        return self.responses if isinstance(self.responses, list) else [self.responses]

    @property
    def all_labellers(self) -> list[int]:
        return self.labellers if isinstance(self.labellers, list) else [self.labellers]

    @property
    def uniform(self) -> bool:
        return not (self.spread or self.rewards)

    def measures_at(self, responses: int) -> tuple[Measure, ...]:
        asked = self.measures or (MEASURES if responses <= USUAL_MATRIX else ["winner"])
        return tuple(name for name in MEASURES if name in asked)

    def needs_matrix(self, responses: int) -> bool:
        return self.independent or self.measures_at(responses) != ("winner",)

    def _check_grid(self) -> None:
        n, m = max(self.all_responses), max(self.all_labellers)
        if (points := len(self.all_responses) * len(self.all_labellers)) > MAX_POINTS:
            _refuse("responses", f"the grid has {points:,} points and the limit is {MAX_POINTS}")
        if n * m > MAX_UTILITIES:
            _refuse("labellers", f"responses times labellers must be at most {MAX_UTILITIES:,}")
        if n > MAX_MATRIX and self.needs_matrix(n):
            _refuse(
                "responses",
                f"beyond {MAX_MATRIX} responses, only the winner of rankings can be measured",
            )

    def _check_population(self) -> None:
        if self.groups and self.uniform:
            _refuse("groups", "the groups would all be alike; give them a spread, or rewards")
        if not self.rewards:
            return
        if self.groups and len(self.groups) != len(self.rewards):
            _refuse("groups", f"give a size for each of the {len(self.rewards)} lists of rewards")
        if len({*map(len, self.rewards), *self.all_responses}) > 1:
            _refuse("rewards", "each list must have as many rewards as there are responses")


def _refuse(field: str, message: str) -> NoReturn:
    raise InputError(Fault(message, field)) from None


class Estimate(Schema):
    estimate: float
    """The mean over the trials."""
    stderr: float
    """Its standard error."""
    theory: float | None
    """Where it is known, which is for uniform labellers."""
    basis: Basis | None
    """Whether that value is exact, or the one that many labellers tend to."""


class Simulation(Schema):
    """One point of the grid. What was not measured is null."""

    responses: int
    """Of the simulated prompt."""
    labellers: int
    """Each ranks all the responses."""
    trials: int
    """How many prompts were simulated."""
    winner: Estimate | None = None
    """The probability of a Condorcet winner."""
    cycle: Estimate | None = None
    """The probability of a cycle of majorities anywhere."""
    smith_set_size: Estimate | None = None
    """The size of the smallest set of responses that each beat all the rest."""
    nash_support_size: Estimate | None = None
    """How many responses the Nash policy plays."""
    misspecification: Estimate | None = None
    """How far the votes lie from the best Bradley–Terry fit, in nats."""
    cyclic_energy: Estimate | None = None
    """‖C‖²: the squared cyclic part of the margins, summed over pairs."""
    winner_exponent: float | None
    """In theory, a winner's probability falls as the responses to this power, up to logarithms."""


class Simulations(Schema):
    results: list[Simulation]
    """For each number of labellers in turn, each number of responses."""
