"""A plan as Mechanical Turk and Label Studio export it, under the plan's own column names."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from nashduel_service.data.plan_keys import ID_COLUMN
from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.ragged import Ints, lengths_of
from nashduel_service.readers.layouts.roles import VERDICT_HEADERS, plain

MTURK_STATUS, MTURK_WORKER = "AssignmentStatus", "WorkerId"
_INPUT, _ANSWER = "Input.", "Answer."
_VERDICTS = ("winner", *VERDICT_HEADERS)

Record = dict[str, Any]


def without_mturk_prefix(headers: Sequence[str]) -> Sequence[str]:
    """Mechanical Turk puts `Input.` before each column of the file that it was given."""
    if _INPUT + ID_COLUMN not in headers:
        return headers
    return [name.removeprefix(_INPUT) for name in headers]


def mturk_answer(headers: Sequence[str]) -> str | None:
    """The `Answer.` column with the winners: the only one, or the only one named as a verdict."""
    answers = [name for name in headers if name.startswith(_ANSWER)]
    if len(answers) > 1:
        answers = [name for name in answers if plain(name.split(".")[1]) in _VERDICTS]
    return answers[0] if len(answers) == 1 else None


class _Value(msgspec.Struct):
    selected: str | None = None
    """Of a `Pairwise` tag."""
    choices: list[Any] = []
    """Of a `Choices` tag."""


class _Result(msgspec.Struct):
    from_name: str = ""
    value: _Value = msgspec.field(default_factory=_Value)


class _User(msgspec.Struct):
    id: int | str


class _Annotation(msgspec.Struct):
    result: list[_Result] = []
    completed_by: int | str | _User | None = None
    was_cancelled: bool = False


class _Task(msgspec.Struct):
    data: Record
    annotations: list[_Annotation] = []


def is_label_studio_task(record: Record) -> bool:
    """Whether a record is a plan's row as Label Studio's JSON export has it."""
    return isinstance(data := record.get("data"), dict) and ID_COLUMN in data


def label_studio_rows(
    tasks: Sequence[Record], rows: Ints, winner: str | None
) -> tuple[list[Record], Ints]:
    """A record for each annotation, as in Label Studio's CSV export, and the row of its task.

    Args:
        tasks: The records of the JSON export.
        rows: The number of each.
        winner: The name of the tag that has the winners, if the user gave one.
    """
    found = []
    for task, row in zip(tasks, rows.tolist(), strict=True):
        try:
            found.append(list(_records_of(msgspec.convert(task, _Task), winner)))
        except (msgspec.ValidationError, InputError) as error:
            raise InputError(
                Fault(f"this Label Studio task cannot be read: {error}", row=row)
            ) from None
    return [record for own in found for record in own], np.repeat(rows, lengths_of(found))


def _records_of(task: _Task, winner: str | None) -> Iterator[Record]:
    annotations = [x for x in task.annotations if not x.was_cancelled]
    if not annotations:
        yield task.data | {"annotator": None, winner or "winner": None}
    for annotation in annotations:
        answers = {
            result.from_name: result.value.selected or ", ".join(map(str, result.value.choices))
            for result in annotation.result
            if result.value.selected or result.value.choices
        }
        user = annotation.completed_by
        who = user.id if isinstance(user, _User) else user
        yield task.data | {"annotator": who, winner or "winner": _verdict(answers, winner)}


def _verdict(answers: Mapping[str, str], tag: str | None) -> str | None:
    if tag:
        return answers.get(tag)
    named = [name for name in answers if plain(name) in _VERDICTS] or list(answers)
    if len(named) > 1:
        tags = " and ".join(map(quote, named))
        raise InputError(f"{tags} could each be the winner; add --column winner=NAME")
    return answers[named[0]] if named else None
