"""The roles that a table's columns can play, their usual headers, and the user's own choices."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

from nashduel_service.errors import InputError, quote

ColumnNames: TypeAlias = Mapping[str, str | Sequence[str]]
"""The `columns` argument: a header for each role, or several for prompt, winner and ignore."""
Outcomes: TypeAlias = Mapping[Any, str]
"""The `outcomes` argument: `a`, `b`, `tie` or `skip` for some values in the winner's column."""
Purpose: TypeAlias = Literal["votes", "leaderboard", "train", "judge", "export", "plan"]

# The field of a prompt that each role of a table of responses fills.
RESPONSE_FIELDS: Mapping[str, str] = {
    "reward": "rewards",
    "policy_logprob": "policy_logprobs",
    "reference_logprob": "reference_logprobs",
    "policy": "policy",
    "reference": "reference",
    "count": "counts",
    "length": "lengths",
}
TEXT_WORDS = "response", "answer", "completion", "output", "text", "conversation", "generation"
"""Words for what a response says."""
ID_WORDS = {"id", "ids", "idx", "index", "key", "no", "num", "number", "hash", "uuid", "uid"}
EXTRA = "the "
"""Starts a role that no layout reads, and that any table may carry along, such as a covariate."""
MORE_WINNERS = f"{EXTRA}winner "
"""Starts the role of each column of verdicts after the first."""
OUTCOME_SHARES = {"a": 1.0, "b": 0.0, "tie": 0.5, "skip": math.nan}


def _sides(role: str, *patterns: str) -> dict[str, tuple[str, ...]]:
    """A role for each side, whose usual names hold the side as a letter, a digit or a word."""
    sides = {"a": ("a", "1", "left"), "b": ("b", "2", "right")}
    return {
        f"{role}_{side}": tuple(pattern.format(mark) for pattern in patterns for mark in marks)
        for side, marks in sides.items()
    }


def _texts(*marks: str) -> tuple[str, ...]:
    patterns = "{word}_{mark}", "{mark}_{word}", "model_{mark}_{word}"
    return tuple(
        pattern.format(word=word, mark=mark)
        for pattern in patterns
        for word in TEXT_WORDS
        for mark in marks
    )


TEXT_HEADERS: Mapping[str, tuple[str, ...]] = {
    "a": _texts("a", "1"),
    "b": _texts("b", "2"),
    "chosen": ("chosen", "chosen_response", "response_chosen"),
    "rejected": ("rejected", "rejected_response", "response_rejected"),
    "response": ("response", "completion"),
}
"""The columns that hold what a response says."""
NAME_HEADERS: Mapping[str, tuple[str, ...]] = {
    "a": ("a", "model_a", "left", "model_1", "system1_id", "generator_1"),
    "b": ("b", "model_b", "right", "model_2", "system2_id", "generator_2"),
    "chosen": ("chosen_model", "model_chosen", "winner"),
    "rejected": ("rejected_model", "model_rejected", "loser"),
    "response": ("model", "system", "item"),
}
"""The columns that hold a response's name, or that of the model that wrote it."""

SAMPLE_LIST_HEADERS = "texts", "generations", "completions", "responses", "samples", "outputs"
SAMPLE_HEADERS = "response", "completion", "generation", "output", "generated_text"
VERDICT_HEADERS = "preference", "preferred", "choice", "verdict", "label"
"""What labelling tools call the winner."""
_WHO = "labeller", "labeler", "annotator", "judge", "worker", "voter", "rater", "reviewer"
PEOPLE = (*(who + end for who in _WHO for end in ("", "_id", "_name")), "completed_by", "user_id")
"""The columns and nested fields that say who voted."""
FOR_THE_JUDGE = ("rubric", "reference_answer")
"""The roles that any table may have for a judge, each with one text a prompt."""

# Where a table has several of a role's names, the earliest here is taken.
ROLES: Mapping[str, tuple[str, ...]] = {
    "prompt": (),  # All of its columns are taken; see `identity`.
    **{role: (*texts, *NAME_HEADERS[role]) for role, texts in TEXT_HEADERS.items()},
    "name_a": NAME_HEADERS["a"],
    "name_b": NAME_HEADERS["b"],
    "name_response": ("model",),
    "name_chosen": ("chosen_model", "model_chosen"),
    "name_rejected": ("rejected_model", "model_rejected"),
    "winner": ("winner",),
    "weight": ("weight", "count"),
    **_sides("wins", "wins_{}", "{}_wins", "winner_model_{}"),
    "ties": ("ties", "draws", "tie", "winner_tie"),
    "probability": ("probability", "prob", "p", "probability_a", "prob_a", "p_a"),
    **_sides("rank", "rank_{}", "{}_rank", "system{}_rank"),
    **_sides("score", "score_{}", "{}_score", "rating_{}"),
    "ranking": ("ranking_id",),
    "labeller": ("ranking_id", "labeller", "labeler", "annotator", "judge", "worker", "voter"),
    "rank": ("rank",),
    "score": ("score",),
    **{role: (role, name) for role, name in RESPONSE_FIELDS.items()},
    **{role: (role,) for role in FOR_THE_JUDGE},
}


@dataclass(frozen=True)
class Selection:
    """The columns that a user named, and what the table is read for."""

    named: Mapping[str, str] = field(default_factory=dict)
    """The column of each role but the prompt."""
    prompt: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    purpose: Purpose = "votes"
    usual: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Replaces the usual headers of some roles, which may then hold lists."""
    outcomes: Mapping[str, str] = field(default_factory=dict)
    """What the user says that some values in the winner's column mean."""
    as_it_is: bool = False
    """Whether to take every column and no layout, to show a table that fits none."""
    keeps_texts: bool = False
    """Whether the output has the texts and messages, so that they must be carried along."""
    keeps_labellers: bool = False
    """Whether to read who voted. Equal votes by different labellers then cannot be merged."""
    without_labellers: frozenset[str] = frozenset()
    """Whose rows to leave out."""
    samples: bool = False
    """Whether the input may be a checkpoint's samples, with no preferences."""

    @classmethod
    def of(
        cls, columns: ColumnNames, purpose: Purpose = "votes", outcomes: Outcomes | None = None
    ) -> Self:
        listed = {
            role: tuple(map(str, names)) if isinstance(names, list | tuple) else (str(names),)
            for role, names in columns.items()
        }
        prompt, ignored = listed.pop("prompt", ()), listed.pop("ignore", ())
        winners = winner_roles(listed.pop("winner", ()))
        for role, names in listed.items():
            if len(names) != 1:
                raise InputError(
                    f"name one column for {quote(role)}; only a prompt or a winner has several"
                )
        named = {role: name for role, (name,) in listed.items()} | winners
        meanings = {str(value): str(outcome).lower() for value, outcome in (outcomes or {}).items()}
        for value, outcome in meanings.items():
            if outcome not in OUTCOME_SHARES:
                message = f"the outcome of {quote(value)} is {quote(outcome)}"
                raise InputError(f"{message}; write a, b, tie or skip")
        return cls(named, tuple(dict.fromkeys(prompt)), ignored, purpose, outcomes=meanings)

    @property
    def names_a_role(self) -> bool:
        return bool(self.named or self.prompt)

    @property
    def reads_labellers(self) -> bool:
        return self.keeps_labellers or bool(self.without_labellers)

    @property
    def takes_samples(self) -> bool:
        """Whether responses with no preferences are of use. A plan can start from them."""
        return self.samples or self.purpose == "plan"

    @property
    def needs_texts(self) -> bool:
        return self.purpose in ("train", "judge")

    def check_roles(self) -> None:
        for role in self.named:
            if role not in ROLES and not role.startswith(EXTRA):
                roles = ", ".join(ROLES)
                raise InputError(f"{quote(role)} is not a role; the roles are {roles} and ignore")


def winner_roles(headers: Sequence[str]) -> dict[str, str]:
    """A role for each column of verdicts."""
    distinct = enumerate(dict.fromkeys(headers))
    return {f"{MORE_WINNERS}{place + 1}" if place else "winner": name for place, name in distinct}


def plain(name: str) -> str:
    """A header or a keyword without its letter case, spaces and punctuation."""
    return "".join(filter(str.isalnum, name.casefold()))


def names_people(header: str) -> bool:
    """Whether it is a usual header of a column of labellers."""
    return plain(header) in map(plain, PEOPLE)


def words(header: str) -> list[str]:
    """A header's words, in lower case.

    >>> words("segmentID"), words("Model A")
    (['segment', 'id'], ['model', 'a'])
    """
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", header).casefold())
