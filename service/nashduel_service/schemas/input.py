"""How a file or a frame was read."""

import json
import logging
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

_log = logging.getLogger(__name__)


@dataclass
class InputSummary:
    layout: str
    columns: dict[str, str | list[str]] = field(default_factory=dict)
    """The column that plays each role. A prompt of several columns has a list."""
    unused_columns: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Not a field, since `warnings` already publishes it. A verdict on a baseline needs the number.
    unused_baseline_prompts = 0

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            _log.warning("%s", message)

    def __add__(self, other: Self) -> Self:
        """Chunks that one process reads share a summary, which later warnings still reach."""
        if other is self:
            return self
        return replace(self, warnings=list(dict.fromkeys(self.warnings + other.warnings)))


@dataclass
class Inspection:
    """How an input is read, or why it is refused."""

    input: InputSummary | None = None
    """The layout, the columns and any warnings. None if the error came before those were known."""
    shape: str | None = None
    """The published shape that it was read as."""
    complete: bool = True
    """Whether all of the input was read, and not only its start."""
    counts: dict[str, float] = field(default_factory=dict)
    """Of prompts, responses and dropped rows, and of any votes or rankings, in what was read."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """The first few, as they were understood, with long texts cut."""
    error: str | None = None
    """Why the other commands would refuse it."""
    values: dict[str, list[str]] = field(default_factory=dict)
    """Beside an error, the first distinct values of each column."""

    def to_json(self) -> bytes:
        return json.dumps(asdict(self), separators=(",", ":")).encode()
