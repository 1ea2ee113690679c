"""Reads a table's cells as names and numbers, and reports the cells that are neither."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import polars as pl

from nashduel_service.data.numbering import number_exactly, number_texts
from nashduel_service.data.validate import Faults
from nashduel_service.errors import quote
from nashduel_service.ragged import Flags, Floats, Ints, Segments, Texts
from nashduel_service.readers.layouts.identity import number_prompts, prompt_headers
from nashduel_service.readers.layouts.unused import check_prompts
from nashduel_service.readers.table import RoleTable
from nashduel_service.schemas.prompts import NumberRange

_NO_NUMBER = ["", "na", "n/a", "#n/a", "nan", "null", "none"]


class Cells:
    """A table's rows grouped into prompts, with checked access to its names and numbers."""

    def __init__(self, table: RoleTable, report: bool, keeps_unvoted: bool = True) -> None:
        """`keeps_unvoted` keeps the responses of a prompt whose rows all lack a verdict."""
        self.table, self.keeps_unvoted = table, keeps_unvoted
        self.dropped = 0
        """The rows that a reader leaves out, and that the tally will not see as such."""
        self.codes: dict[str, Ints] = {}
        """The columns that `names` has numbered."""
        self.shares: Floats | None = None
        """The part of each row's vote that goes to its first side, once a layout has read it."""
        self.ids: Texts = np.full(min(1, len(table.rows)), None, object)
        self.prompt: Ints = np.zeros(len(table.rows), np.int64)
        if self.has("prompt"):
            ids, self.prompt = number_prompts(table)
            self._warn_of_lookalikes("prompt", ids.unique(maintain_order=True))
            self.ids = ids.to_numpy()
            table.refuse((self.ids == "")[self.prompt], self._empty("prompt"))
        check_prompts(table, self.prompt, prompt_headers(table.headers))
        self.faults = Faults(self.ids, report, tabular=True)

    @cached_property
    def order(self) -> Ints:
        """Sorts the rows by prompt."""
        return self.prompt.argsort(kind="stable")

    @cached_property
    def segments(self) -> Segments:
        """Each prompt's rows, once they are in `order`."""
        return Segments(np.bincount(self.prompt, minlength=len(self.ids)))

    def given(self, *fields: str) -> dict[str, Ints]:
        """`RawBatch.given`, where every prompt has these fields."""
        return dict.fromkeys(fields, np.arange(len(self.ids)))

    @cached_property
    def labeller(self) -> Texts | None:
        """Who gave each row, if that is wanted and known. An empty cell is anonymous."""
        if not (self.table.keeps_labellers and self.has("labeller")):
            return None
        names, index = number_texts(self.text("labeller"))
        self._warn_of_lookalikes("labeller", names)
        found: Texts = names.replace("", None).to_numpy()[index]
        return found

    def labeller_of(self, rows: Ints) -> Texts | None:
        return None if self.labeller is None else self.labeller[rows]

    def has(self, role: str) -> bool:
        return role in self.table.headers

    def flag(self, broken: Flags, describe: Callable[[int], str]) -> None:
        """Record a fault for each prompt with a broken row. `describe` takes the row's index."""
        self.faults.flag(broken, describe, None, self.prompt, self.table.rows)

    def text(self, role: str) -> pl.Series:
        return self.table.text(role)

    def names(self, *roles: str, keywords: tuple[str, ...] = ()) -> tuple[Texts, Ints]:
        """The distinct names or texts in some columns, and each column as indices into them.

        The columns of `keywords` come last, and may be empty or hold other words beside names.
        """
        every, are_texts = (*roles, *keywords), roles[0] in self.table.texts
        number = number_exactly if are_texts else number_texts
        texts, codes = number(pl.concat([self.text(role) for role in every]))
        columns = codes.reshape(len(every), len(self.prompt))
        named = columns[: len(roles)]
        self.codes |= zip(roles, named, strict=True)
        uses = (self.prompt, named) if are_texts else None
        self._warn_of_lookalikes(roles[0], texts.head(int(named.max(initial=-1)) + 1), uses)
        empty = (texts == "").to_numpy()[columns]
        if are_texts and empty.any():
            empty[: len(roles)] = self._missing_texts(roles)
        for role, missing in zip(roles, empty, strict=False):
            self.flag_empty(role, missing)
        return texts.to_numpy(), columns

    def _missing_texts(self, roles: tuple[str, ...]) -> Flags:
        """Shape (roles, rows). The null cells that cannot be taken for an empty text."""
        missing = np.array([self.table.cells[role].is_null().to_numpy() for role in roles])
        whole_column = missing.all(axis=1, keepdims=True) & (len(self.prompt) > 2)
        if all(self.has(f"name_{role}") for role in roles):
            missing &= whole_column  # A model that is named and has no text said nothing.
        elif not self.table.typed:
            missing &= whole_column | ~np.isin(self.prompt, self.prompt[~missing.all(axis=0)])
        return missing

    def numbers(self, role: str) -> Floats:
        """A column of finite numbers, with NaN where a cell says that it has none."""
        column = self.table.cells[role]
        if column.dtype.is_numeric():
            values = column.cast(pl.Float64).to_numpy()
        else:
            values = self._parse(role, self.text(role).str.strip_chars())
        self.flag(np.isinf(values), lambda i: f"{self.holds(role, i)}; write a finite number")
        return values

    def numbers_within(self, role: str, rule: NumberRange) -> Floats:
        values = self.numbers(role)
        self.flag(rule.excludes(values), lambda i: f"{self.holds(role, i)}; write {rule.allowed}")
        return values

    def holds(self, role: str, row: int) -> str:
        """The start of a message that quotes a cell."""
        header = self.table.headers.get(role)
        place = "a cell" if header is None else f"column {quote(header)}"
        value = self.table.cells[row, role]
        return f"{place} holds {quote('' if value is None else value)}"

    def _parse(self, role: str, texts: pl.Series) -> Floats:
        spellings, spelling = number_texts(texts)
        texts = spellings.str.replace("−", "-", literal=True)
        values = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        unread = values.is_null() & ~texts.str.to_lowercase().is_in(_NO_NUMBER)
        self.flag(
            unread.to_numpy()[spelling],
            lambda i: f"{self.holds(role, i)}; write a plain number, such as 1234.5",
        )
        self.flag(
            _could_be_thousands(texts, self.table.decimal_point)[spelling],
            lambda i: (
                f"{self.holds(role, i)}, which could be a decimal or a number of thousands; "
                "remove the thousands separator, or add a 0 to the decimals"
            ),
        )
        return np.asarray(values.to_numpy()[spelling])

    def flag_empty(self, role: str, empty: Flags) -> None:
        self.flag(empty, lambda _: self._empty(role))

    def _empty(self, role: str) -> str:
        return f"column {quote(self.table.headers[role])} is empty; fill it in or remove the row"

    def _warn_of_lookalikes(
        self, role: str, names: pl.Series, uses: tuple[Ints, Ints] | None = None
    ) -> None:
        if self.table.lookalikes:
            self.table.lookalikes.check(role, names, uses)


def _could_be_thousands(texts: pl.Series, decimal_point: bool) -> Flags:
    """Numbers such as 1,234, unless the rest of the column shows which mark is the decimal one."""
    comma, point = (texts.str.contains(mark, literal=True).to_numpy() for mark in ",.")
    grouped = texts.str.contains(r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$").to_numpy()
    comma_shown, point_shown = (comma & ~grouped).any(), (point & ~grouped).any()
    comma_is_decimal = comma_shown and not point_shown
    point_is_decimal = (point_shown or decimal_point) and not comma_shown
    doubtful: Flags = grouped & np.where(comma, not comma_is_decimal, not point_is_decimal)
    return doubtful
