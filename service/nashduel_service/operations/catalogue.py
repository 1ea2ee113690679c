"""Everything that the service offers, by the name that follows `/v1/`."""

from collections.abc import Mapping
from typing import Any

from nashduel_service.operations.analyze import ANALYZE
from nashduel_service.operations.bradley_terry import BRADLEY_TERRY
from nashduel_service.operations.call import Call
from nashduel_service.operations.nash import NASH
from nashduel_service.operations.operation import Operation
from nashduel_service.operations.tournaments import TOURNAMENTS

OPERATIONS: Mapping[str, Operation[Any]] = {
    "analyze": ANALYZE,
    "tournaments": TOURNAMENTS,
    "nash": NASH,
    "bradley-terry": BRADLEY_TERRY,
}
CALLS: Mapping[str, Call[Any]] = {}
