"""A trainer's rollouts, and what is read from their rows of the data set."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from nashduel_service.errors import InputError, quote
from nashduel_service.integrations.chats import TextOrChat, as_text, is_missing
from nashduel_service.integrations.judging import PromptRow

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


def field_of(group: Group, columns: Mapping[str, str | None], name: str) -> Any:
    """The value of one of `FIELDS`, or None. `columns` is the reward's option of that name."""
    row = group[0].columns
    if name not in columns:
        return None if name == "prompt" else row.get(name)
    if (column := columns[name]) is not None and column not in row:
        raise InputError(
            f"the data set has no column {quote(column)} for the {name}; it has "
            f"{', '.join(row) or 'no others'}"
        )
    return None if column is None else row[column]


def prompt_row_of(group: Group, columns: Mapping[str, str | None], whole: bool) -> PromptRow:
    """What the judges read of a group's row. Only callables need the `whole` row."""
    field = partial(field_of, group, columns)
    prompt, rubric, answer = map(field, ("prompt", "rubric", "reference_answer"))
    cells = _shared_cells(group) | {name: field(name) for name in columns} if whole else {}
    prompt = group[0].prompt if prompt is None else prompt
    return PromptRow(prompt, _as_guidance(rubric), _as_guidance(answer), cells)


def _shared_cells(group: Group) -> dict[str, Any]:
    """Copies are judged once, so a column that differs within the group is left out."""
    first, *rest = (row.columns for row in group)
    return {
        name: cell
        for name, cell in first.items()
        # An array or a NaN cannot be compared with ==.
        if all(row[name] is cell or repr(row[name]) == repr(cell) for row in rest)
    }


def _as_guidance(cell: Any) -> str | None:
    """A rubric is often a list of criteria, and an answer a number."""
    if is_missing(cell):
        return None
    if isinstance(cell, list | tuple):
        return "\n".join(filter(None, map(_as_guidance, cell)))
    if isinstance(cell, Mapping):
        return "; ".join(f"{name}: {_as_guidance(value)}" for name, value in cell.items())
    return str(cell)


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
