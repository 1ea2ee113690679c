"""Turns the rows that break a rule into faults that a user can find."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from nashduel_service.errors import Fault, InputError
from nashduel_service.ragged import Flags, Ints, Texts


@dataclass
class Faults:
    """The first fault of each prompt. Unless `report` is set, the first of all is raised."""

    ids: Texts
    report: bool
    tabular: bool = False
    """Positions are the rows of a table, and not indices within a field."""
    rows: Sequence[int] | None = None
    """The row of each prompt, where a file has one prompt a row."""
    found: dict[int, Fault] = field(default_factory=dict)

    def add(self, prompt: int, message: str, path: str | None, position: int | None = None) -> None:
        """Record a fault. A `{}` in `path` stands for the position."""
        if self.tabular:
            path, row = None, position
        else:
            path = path if path is None or position is None else path.format(position)
            row = None if self.rows is None else self.rows[prompt]
        fault = Fault(message, path, prompt, self.ids[prompt], row)
        if not self.report:
            raise InputError(fault)
        self.found.setdefault(prompt, fault)

    def flag(
        self,
        broken: Flags,
        describe: Callable[[int], str],
        path: str | None = None,
        prompt: Ints | None = None,
        position: Ints | None = None,
    ) -> None:
        """Record the rows that break a rule. Without `prompt`, there is one row a prompt."""
        if not broken.any():
            return
        rows = broken.nonzero()[0]
        prompts, first = np.unique(rows if prompt is None else prompt[rows], return_index=True)
        for owner, row in zip(prompts.tolist(), rows[first].tolist(), strict=True):
            self.add(owner, describe(row), path, None if position is None else int(position[row]))
