"""A plan as Mechanical Turk and Label Studio export it, under the plan's own column names."""

from collections.abc import Sequence
from typing import Any

import msgspec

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
    choices: list[Any] = []


class _Result(msgspec.Struct):
    from_name: str = ""
    value: _Value = msgspec.field(default_factory=_Value)


class _User(msgspec.Struct):
    id: int | str


class _Annotation(msgspec.Struct):
    result: list[_Result] = []
    completed_by: int | str | _User | None = None
    was_cancelled: bool = False

    @property
    def annotator(self) -> int | str | None:
        return self.completed_by.id if isinstance(self.completed_by, _User) else self.completed_by

    @property
    def answers(self) -> dict[str, str]:
        """What was chosen in each `Pairwise` or `Choices` tag, by the tag's name."""
        found = {
            x.from_name: x.value.selected or ", ".join(map(str, x.value.choices))
            for x in self.result
        }
        return {tag: answer for tag, answer in found.items() if answer}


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
        winner: The column of winners that the user named, which may be a tag.
    """
    parsed = list(map(_parse, tasks, rows.tolist()))
    # A task that nobody has answered gives one row without a winner.
    kept = ([x for x in task.annotations if not x.was_cancelled] for task in parsed)
    done = [annotations or [_Annotation()] for annotations in kept]
    tags = list(dict.fromkeys(tag for own in done for x in own for tag in x.answers))
    # The user's column of winners may be that of another file.
    column = winner if winner and winner in tags else "winner"
    chosen = [column] if column in tags else [x for x in tags if plain(x) in _VERDICTS] or tags
    if len(chosen) > 1:
        names = " and ".join(map(quote, chosen))
        raise InputError(f"the tags {names} could each be the winner; add --column winner=NAME")
    tag = chosen[0] if chosen else ""
    records = [
        task.data | {"annotator": x.annotator, column: x.answers.get(tag)}
        for task, own in zip(parsed, done, strict=True)
        for x in own
    ]
    return records, rows.repeat(lengths_of(done))


def _parse(task: Record, row: int) -> _Task:
    try:
        return msgspec.convert(task, _Task)
    except msgspec.ValidationError as error:
        raise InputError(Fault(f"is not a Label Studio task: {error}", row=row)) from None
