"""A trainer's rollouts, and what is read from their rows of the data set."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nashduel_service.errors import InputError, quote
from nashduel_service.integrations.chats import TextOrChat, as_text

FIELDS = ("prompt", "rubric", "reference_answer", "baseline_texts")
"""What a reward can read from a column. All but the prompt default to the column of their name."""


class Rollout(NamedTuple):
    """One completion, with its prompt and its sequence log-probabilities."""

    prompt: TextOrChat
    text: str
    tokens: int
    log_policy: float | None = None
    log_reference: float | None = None
    columns: Mapping[str, Any] = {}
    """The prompt's row of the data set."""

    @property
    def log_ratio(self) -> float:
        """log π/μ, whose mean is the KL divergence; 0 where the objective has no reference."""
        if self.log_policy is None or self.log_reference is None:
            return 0.0
        return self.log_policy - self.log_reference


Group = Sequence[Rollout]
"""The completions of one prompt."""


def rows_of(columns: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    """A reward function's keywords as rows. One without a value for each completion is left out."""
    kept = {
        name: listed
        for name, values in columns.items()
        if isinstance(listed := values.tolist() if hasattr(values, "tolist") else values, list)
        and len(listed) == count
    }
    return [{name: values[row] for name, values in kept.items()} for row in range(count)]


def split(rows: Sequence[Rollout], size: int) -> list[Group]:
    """Consecutive groups of `size`. Two groups may share a prompt, so prompts cannot be keys."""
    if len(rows) % size:
        raise InputError(
            f"{len(rows)} completions are not whole groups of {size}, and part of a group cannot "
            f"be scored; make the batch a multiple of {size}"
        )
    groups: list[Group] = [rows[start : start + size] for start in range(0, len(rows), size)]
    for group in groups:
        first, *others = dict.fromkeys(as_text(row.prompt, "user") for row in group)
        if others:
            raise InputError(
                f"a group of {size} holds the prompts {quote(first)} and {quote(others[0])}; "
                "its completions must all answer one"
            )
    return groups
