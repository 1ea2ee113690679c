"""What a value in the winner's column means, where the user or a published shape has said."""

import shlex
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from nashduel_service.data.numbering import number_exactly
from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.readers.layouts.roles import OUTCOME_SHARES, words
from nashduel_service.readers.layouts.shapes import Shape
from nashduel_service.readers.table import RoleTable

SHARE = "share of a"
"""A column of `cells`: the part of a vote that goes to `a`, NaN to skip it, or null if not said."""
_VALUES_SHOWN = 9
_HINTS = {"a": {"a", "1", "left", "first"}, "b": {"b", "2", "right", "second"}}


def explain(
    table: RoleTable, given: Mapping[str, str], shape: Shape | None
) -> tuple[RoleTable, bool]:
    """Add the column `SHARE`.

    Args:
        table: Rows with a winner.
        given: The user's outcome for some values. If it names a side, it replaces the shape's.
        shape: The published shape of the table, if it has one.

    Returns:
        The table, and whether it has soft verdicts, which makes all of them probabilities.
    """
    if not shape or not {"a", "b"}.isdisjoint(given.values()):
        shape = Shape("unknown")
    if not (outcomes := {**shape.outcomes, **given}):
        return table, False
    known = {_key(value): OUTCOME_SHARES[outcome] for value, outcome in outcomes.items()}
    values, index = number_exactly(table.text("winner"))
    keys = list(map(_key, values))
    soft = {x: 2 - x for x in keys if shape.soft and isinstance(x, float) and 1 < x < 2}
    meanings = soft | known
    strange = np.array([isinstance(x, float) and x not in meanings for x in keys], bool)
    if shape.outcomes and strange.any():
        # The file only looks like that data set, so its other numbers cannot be trusted either.
        numbers = [x for x, key in zip(values, keys, strict=True) if isinstance(key, float)]
        row = int(table.rows[strange[index].argmax()])
        raise InputError(Fault(ask(table.headers["winner"], numbers), row=row))
    share = pl.Series(SHARE, [meanings.get(x) for x in keys], pl.Float64).gather(index)
    return table.with_columns(share), bool(soft.keys() - known.keys())


def is_number(value: str) -> bool:
    return isinstance(_key(value), float)


def _key(value: str) -> str | float:
    """Values match in any letter case, and numbers however they are written."""
    text = value.strip().casefold()
    try:
        number = float(text.replace("−", "-").replace(",", "."))
    except ValueError:
        return text
    return number if np.isfinite(number) else text


def ask(header: str, values: Sequence[str]) -> str:
    """A message that asks what some values mean, and ends with the flags for one reading."""
    shown = sorted(values[:_VALUES_SHOWN], key=lambda x: (not is_number(x), _key(x)))
    holds = f"column {quote(header)} holds {', '.join(map(quote, shown))}"
    if len(values) > _VALUES_SHOWN or not all(map(str.isprintable, shown)):
        return (
            f"{holds} and more; say what each means with --outcome VALUE=a|b|tie|skip, or if it "
            "is the chance that a wins, name it with --column probability=NAME"
        )
    example = _example(shown)
    reading = ", ".join(f"{quote(value)} is {outcome}" for value, outcome in example.items())
    flags = " ".join(map(_flag, example, example.values()))
    return f"{holds}; say which of a, b, tie and skip each means. Only if {reading}, add {flags}"


def _example(values: Sequence[str]) -> dict[str, str]:
    """A likely reading, for the user to confirm or change. It is never applied."""
    numbers = {key for key in map(_key, values) if isinstance(key, float)}

    def outcome(value: str) -> str:
        if isinstance(key := _key(value), str):
            return next((x for x, hints in _HINTS.items() if hints & {*words(value)}), "tie")
        if min(numbers) < 0:
            return "a" if key < 0 else "b" if key else "tie"
        first = 0 if max(numbers) <= 1 and 0 in numbers else 1
        return {first: "a", first + 1.0: "b"}.get(key, "tie")

    return {value: outcome(value) for value in values}


def _flag(value: str, outcome: str) -> str:
    # After a space, a value such as -1 would look like a flag.
    return f"--outcome{'=' if value.startswith('-') else ' '}{shlex.quote(f'{value}={outcome}')}"
