"""What a front end asks the pipeline to do."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nashduel_service.data import needs
from nashduel_service.engine.engine import Engine
from nashduel_service.judges.scheduler import JudgeScheduler
from nashduel_service.operations.common.answer import Answer
from nashduel_service.operations.common.operation import Operation
from nashduel_service.schemas.options import Options
from nashduel_service.schemas.settings import Limits


@dataclass(frozen=True, eq=False)
class Job:
    """An operation with its options, and what the front end provides for it."""

    engine: Engine
    operation: Operation[Any]
    options: Options
    judge: JudgeScheduler | None = None
    limits: Limits | None = None
    """A request has limits, and is checked whole before any of it is solved. A file streams."""
    extra_needs: Sequence[needs.Need] = ()
    encode: Callable[[Answer], Any] = lambda answer: answer
    """Applied to each answer on the thread that solved it. The pipeline yields its result."""
    dropped_labellers: list[str] | None = None
    """Those whom `drop_flagged` has left out of a request."""

    @property
    def reports_errors(self) -> bool:
        return self.options.on_error == "report"

    @property
    def tests_misfit(self) -> bool:
        return getattr(self.options, "misfit", False)

    @property
    def learns_prior(self) -> bool:
        return getattr(self.options, "learn_prior", False)

    @property
    def held_whole_for(self) -> str | None:
        """What needs all of a request's prompts in memory at once, if anything does."""
        if self.tests_misfit:
            return "one misfit test"
        return "drop_flagged" if self.options.drop_flagged else None

    @cached_property
    def kernel_key(self) -> Hashable:
        """Equal for jobs that compile the same kernels. A number counts only as zero or not."""
        choices = (value if isinstance(value, str) else bool(value) for _, value in self.options)
        return self.operation.schema.name, *choices
