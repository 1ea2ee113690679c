"""Everything that the service offers, by the name that follows `/v1/`."""

from collections.abc import Mapping
from typing import Any

from nashduel_service.operations.analyze import ANALYZE
from nashduel_service.operations.bradley_terry import BRADLEY_TERRY
from nashduel_service.operations.common.operation import Operation, WholeOperation
from nashduel_service.operations.diversity import DIVERSITY
from nashduel_service.operations.labellers import LABELLERS
from nashduel_service.operations.leaderboard import LEADERBOARD
from nashduel_service.operations.nash import NASH
from nashduel_service.operations.payoff_checks import PAYOFF_CHECKS
from nashduel_service.operations.plans import PLANS
from nashduel_service.operations.preferences import PREFERENCES
from nashduel_service.operations.rewards import REWARDS
from nashduel_service.operations.samples import SAMPLES
from nashduel_service.operations.simulations import SIMULATIONS
from nashduel_service.operations.targets import TARGETS
from nashduel_service.operations.tournaments import TOURNAMENTS

OPERATIONS: Mapping[str, Operation[Any]] = {
    operation.schema.name: operation
    for operation in (
        ANALYZE,
        TOURNAMENTS,
        NASH,
        BRADLEY_TERRY,
        TARGETS,
        SAMPLES,
        REWARDS,
        DIVERSITY,
        PREFERENCES,
    )
}
"""Those with a result for each prompt."""
WHOLE_OPERATIONS: Mapping[str, WholeOperation[Any]] = {
    "simulations": SIMULATIONS,
    "leaderboard": LEADERBOARD,
    "labellers": LABELLERS,
    "payoff-checks": PAYOFF_CHECKS,
    "plans": PLANS,
}
"""Those with one result for the whole input."""
