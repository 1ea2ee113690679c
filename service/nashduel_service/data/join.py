"""Joins the table of `--responses`, with its rewards and policies, to the prompts of an input."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from nashduel_service.data.batch import Batch
from nashduel_service.data.needs import TAKES_SAMPLES, require
from nashduel_service.data.validate import Faults, Validated
from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.ragged import Ints, Ragged, Texts
from nashduel_service.schemas.prompts import POLICIES, VECTORS

_TABLE = "the table of responses"


class ResponseTable:
    """A table that is joined to one chunk of an input after another."""

    def __init__(self, table: Validated, warnings: Sequence[str] = ()) -> None:
        """`warnings` are those from reading the table."""
        self._table, self.warnings = table, warnings
        self._by_prompt = [*table.batch.ids[:2], *(fault.id for fault in table.faults)] != [None]
        self._used = np.zeros(len(table.batch), bool)

    def join(self, prompts: Validated, report: bool) -> Validated:
        """Add the table's values to the prompts. A table without prompts applies to all of them."""
        batch, rows = prompts.batch, self._table.batch
        keys, row_keys = [batch.responses.values], [rows.responses.values]
        if self._by_prompt:
            if None in batch.ids:
                raise InputError(
                    f"{_TABLE} names prompts, and this does not; add --column prompt=NAME, "
                    "or remove that table's prompt column"
                )
            found = _look_up([batch.ids], [rows.ids])
            found = np.unique(found[found >= 0])
            self._used[found], rows = True, rows.select(found)
            keys.append(batch.ids.repeat(batch.sizes))
            row_keys = [rows.responses.values, rows.ids.repeat(rows.sizes)]
        row = _look_up(keys, row_keys)

        def matched(_: Validated, faults: Faults) -> None:
            _check_complete(batch, self._table.faults, row, faults)
            if self._by_prompt:
                _check_all_used(batch, rows, row, faults)

        joined = prompts._replace(batch=_with_vectors(batch, rows, row))
        return require(joined, [matched, TAKES_SAMPLES], report)

    def warn_of_unused(self, warn: Callable[[str], None]) -> None:
        unused = self._table.batch.ids[~self._used]
        if self._by_prompt and len(unused):
            first = quote(unused[0])
            warn(f"Prompts of {_TABLE} left unused: {len(unused)}, such as {first}")


def _with_vectors(batch: Batch, rows: Batch, row: Ints) -> Batch:
    """Give each response the values in its `row`. They replace a policy in any of its fields."""
    numbers = dict(batch.numbers)
    for name in sorted(rows.numbers.keys() & VECTORS):
        for alternative in next((s for s in POLICIES.values() if name in s), ()):
            numbers.pop(alternative, None)
        # A response without a row gets the NaN at the end, and then fails its prompt.
        values = np.append(rows.numbers[name].values, np.nan)
        numbers[name] = Ragged(values[row], batch.responses.segments)
    return replace(batch, numbers=numbers)


def _look_up(wanted: list[Texts], known: list[Texts]) -> Ints:
    """Each wanted key's index among the known, or -1. Failing that, trimmed NFC forms match."""

    def frame(columns: list[Texts]) -> pl.DataFrame:
        return pl.DataFrame(pl.Series(str(i), x.tolist(), pl.String) for i, x in enumerate(columns))

    def find(left: pl.DataFrame, right: pl.DataFrame) -> pl.Series:
        right = right.with_row_index().unique(left.columns, keep="first")
        return left.join(right, left.columns, "left", maintain_order="left")["index"]

    left, right = frame(wanted), frame(known)
    found = find(left, right)
    if found.has_nulls():
        # A row that is one text's own must not stand in for another text.
        loosely = pl.all().str.normalize("NFC").str.strip_chars()
        loose = find(left.select(loosely), right.select(loosely))
        found = found.fill_null(loose.set(loose.is_in(found.implode()).fill_null(False), None))
    return found.cast(pl.Int64).fill_null(-1).to_numpy()


def _check_complete(batch: Batch, table_faults: list[Fault], row: Ints, faults: Faults) -> None:
    responses = batch.responses.segments
    bad_rows = {fault.id: fault for fault in table_faults}

    def describe(i: int) -> str:
        if fault := bad_rows.get(batch.ids[responses.owner[i]]) or bad_rows.get(None):
            return f"in {_TABLE}, {replace(fault, id=None, prompt=None)}"
        name = quote(batch.responses.values[i])
        return f"{_TABLE} has no row for {name}; add one, or correct the name of it or its prompt"

    faults.flag(row < 0, describe, None, batch.index[responses.owner])


def _check_all_used(batch: Batch, rows: Batch, row: Ints, faults: Faults) -> None:
    """Dropping a response would move the others' probabilities. Dropping a prompt would not."""
    prompt = _look_up([rows.ids], [batch.ids])
    owner = rows.responses.segments.owner
    unused = np.ones(len(owner), bool)
    unused[row[row >= 0]] = False

    def describe(i: int) -> str:
        name = quote(rows.responses.values[i])
        return f"{name} is in {_TABLE} and has no votes; correct its name or remove its row"

    faults.flag(unused, describe, None, batch.index[prompt[owner]])
