"""An opened input, which yields validated prompts a chunk at a time or all at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
import polars as pl

from nashduel_service.data import needs
from nashduel_service.data.labellers import without_labellers
from nashduel_service.data.numbering import number_texts
from nashduel_service.data.validate import Validated, by_prompt, validate
from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.ragged import changes
from nashduel_service.readers.blocks import Block, PromptBlock, TableBlock
from nashduel_service.readers.filled_plans import FilledPlans, once_each
from nashduel_service.readers.json_prompts import read_prompts
from nashduel_service.readers.layouts import carried, plans
from nashduel_service.readers.layouts.cells import Cells
from nashduel_service.readers.layouts.identity import (
    Identifier,
    has_prompt,
    is_prompt,
    kind_of,
    prompt_texts,
)
from nashduel_service.readers.layouts.recognise import SAMPLES, Layout
from nashduel_service.readers.layouts.roles import EXTRA
from nashduel_service.readers.layouts.samples import OneCheckpoint
from nashduel_service.readers.layouts.unused import check_cells
from nashduel_service.readers.partition import partition_rows
from nashduel_service.readers.table import Lookalikes, RoleTable
from nashduel_service.schemas.input import InputSummary

LazyChunk = Callable[[bool], Validated]
"""Validates a chunk of whole prompts, numbered from 0. Given True, it reports bad ones."""
PROMPTS_PER_CHUNK = 2**13
# Listed prompts are solved as they are read, so a plan is looked for only this far ahead.
_BLOCKS_BEFORE_A_PLAN = 16


class Source:
    """It can be read once: by `chunks`, `whole` or `table`."""

    def __init__(
        self,
        blocks: Iterator[Block],
        files: int = 1,
        by_text: bool = False,
        keeps_texts: bool = False,
        without_labellers: frozenset[str] = frozenset(),
    ) -> None:
        """Read the first block, which shows the layout.

        Args:
            blocks: The input, from a format's reader.
            files: How many files it comes from.
            by_text: Calls a prompt by its text even if it has an id, for a model to read.
            keeps_texts: Has the batches carry the texts and messages, for an output.
            without_labellers: Whose votes to leave out. The blocks must have their labellers.
        """
        self._without = without_labellers
        self._checkpoint = OneCheckpoint()
        self.left_out = 0
        """The rows of `without_labellers`, among those read so far."""
        self.files, self._by_text, self._keeps_texts = files, by_text, keeps_texts
        self._plans: list[TableBlock] = []
        """The filled-in plans among other files, which add their votes to those files' prompts."""
        self._solving, self._other_blocks = False, 0
        blocks = self._without_plans(blocks)
        first = next(blocks)
        self.layout = _name(first)
        self.summary = InputSummary(self.layout)
        """It is complete once the input has been read."""
        self._lookalikes = Lookalikes(self.summary.warn)
        self._identify = Identifier(by_text, keeps_texts)
        self._added: set[str] = set()
        """The columns of texts and messages that any block has been given."""
        first = self._prepare(first)
        self._blocks = chain(
            [first], (_check_like_first(first, self._prepare(block)) for block in blocks)
        )
        self.columns: Mapping[str, str] = {}
        """The column that plays each role, in the first block."""
        self.options: Mapping[str, Any] = {}
        """The options of a saved request."""
        self.judge: str | None = None
        """The name of the judge whose verdicts replace the votes."""
        self._layout: Layout | None = None
        if isinstance(first, PromptBlock):
            self.options = first.options
            return
        self._tables = (block.table for block in self._blocks if isinstance(block, TableBlock))
        self._layout, self.columns = first.layout, first.table.headers

    def chunks(self, advance: Callable[[float], None]) -> Iterator[LazyChunk]:
        """There is at least one. `advance` takes the share handed out, if reading came first."""
        chunks = self._own_chunks(advance)
        first, self._solving = next(chunks), True
        if not self._plans:
            yield from chain([first], chunks)
            return
        filled = self._filled_plans()
        for chunk in chain([first], chunks):
            yield partial(_unless_faulty, filled.join(chunk(True)))
        self._finish(filled)

    def _own_chunks(self, advance: Callable[[float], None]) -> Iterator[LazyChunk]:
        if self._layout is None:
            listed = self._listed()
            ahead = list(islice(listed, _BLOCKS_BEFORE_A_PLAN if self.files > 1 else 0))
            for block in chain.from_iterable(map(_split_block, chain(ahead, listed))):
                yield partial(self._read_prompts, block)
            return
        for table in partition_rows(self._tables, self._layout.is_countable(self.columns), advance):
            # All blocks have been read by now, so every chunk can have the same columns.
            absent = sorted(self._added.difference(table.cells.columns))
            nulls = (pl.lit(None, pl.String).alias(name) for name in absent)
            whole = replace(table, cells=table.cells.with_columns(nulls)) if absent else table
            yield partial(read_rows, self._layout, whole, keeps_texts=self._keeps_texts)

    def whole(self, report: bool) -> Validated:
        prompts = self._own_prompts(report)
        if self._plans:
            filled = self._filled_plans()
            prompts = filled.join(prompts)
            self._finish(filled)
            if self._by_text and kind_of(self.columns.get("prompt", "id")) != "id":
                # A model that takes whole prompts, in place of `table`, reads their texts here.
                batch = prompts.batch
                texts = {"prompt": by_prompt(batch.ids, np.arange(len(batch)), 1, len(batch))}
                prompts = prompts._replace(batch=replace(batch, texts={**batch.texts, **texts}))
        return prompts

    def _own_prompts(self, report: bool) -> Validated:
        if whole := self._all_rows:
            return read_rows(*whole, report, self._keeps_texts)
        blocks = list(self._listed())
        if len(blocks) == 1:
            return self._read_prompts(blocks[0], report)
        texts = [*chain.from_iterable(map(_to_json, blocks))]
        rows = np.concatenate([block.rows for block in blocks if block.rows is not None])
        return self._read_prompts(PromptBlock(texts, rows), report)

    def table(self) -> tuple[Layout, RoleTable] | None:
        """All of the rows, unless the input lists prompts or has plans beside other files."""
        whole = self._all_rows
        if self._plans:
            return None
        del self._all_rows  # so that the caller alone holds them
        return whole

    @cached_property
    def _all_rows(self) -> tuple[Layout, RoleTable] | None:
        return (self._layout, RoleTable.join(list(self._tables))) if self._layout else None

    def _without_plans(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """The blocks of the other files. Plans that are read alone are ordinary votes."""
        for block in blocks:
            if not (isinstance(block, TableBlock) and plans.ID in block.table.headers):
                self._other_blocks += 1
                yield block
            elif self._solving:
                raise _unlike(block, "is a plan that comes after a large file; name it first")
            else:
                self._plans.append(block)
        if not self._other_blocks:
            warnings: list[str] = []
            alone, self._plans = self._plans, []
            tables = once_each([block.table for block in alone], warnings.append)
            for block, table in zip(alone, tables, strict=True):
                yield replace(block, table=table, warnings=warnings)

    def _filled_plans(self) -> FilledPlans:
        for header in (name for role, name in self.columns.items() if role.startswith(EXTRA)):
            raise _unlike(self._plans[0], f"is a plan, which has no column {quote(header)}")
        identify = Identifier(self._by_text)
        tables = once_each([block.table for block in self._plans], self.summary.warn)
        return FilledPlans([self._others_rows(identify(x)) for x in tables], self.summary.warn)

    def _finish(self, filled: FilledPlans) -> None:
        if self._without:  # Their prompts or responses may have gone with those labellers' rows.
            self.left_out += filled.unmatched
        else:
            filled.refuse_unmatched()

    def _others_rows(self, table: RoleTable) -> RoleTable:
        """The table without the rows of `without_labellers`."""
        if not (self._without and "labeller" in table.headers):
            return table
        names, index = number_texts(table.text("labeller"))
        theirs = names.is_in(self._without).to_numpy()[index]
        self.left_out += int(theirs.sum())
        return table.filter(~theirs)

    def _listed(self) -> Iterator[PromptBlock]:
        return (block for block in self._blocks if isinstance(block, PromptBlock))

    def _prepare(self, block: Block) -> Block:
        """Identify a block's prompts and responses, and note which columns it uses."""
        summary = self.summary
        summary.unused_columns[:] = dict.fromkeys([*summary.unused_columns, *block.ignored])
        if isinstance(block, PromptBlock):
            return block
        for warning in block.warnings:
            summary.warn(warning)
        guard = self._checkpoint if block.layout is SAMPLES else None
        table = self._identify(guard.check_columns(block.table) if guard else block.table)
        if guard and block.file is not None:
            guard.check_files(_prompt_keys(table), table.rows, block.file)
        table = self._others_rows(table)
        self._added |= carried.COLUMNS.intersection(table.cells.columns)
        table = check_cells(table, block.layout.optional, has_prompt(table.headers))
        known = summary.columns.get("prompt", [])
        prompt = [known] if isinstance(known, str) else list(known)
        prompt += (x for role, x in table.headers.items() if is_prompt(role) and x not in prompt)
        if prompt:
            summary.columns["prompt"] = prompt if len(prompt) > 1 else prompt[0]
        for role, header in table.headers.items():
            if not is_prompt(role):
                summary.columns.setdefault(role.removeprefix(EXTRA), header)
        return replace(block, table=replace(table, lookalikes=self._lookalikes))

    def _read_prompts(self, block: PromptBlock, report: bool) -> Validated:
        frame = block.prompts
        if isinstance(frame, pl.DataFrame) and self._keeps_texts and not self._by_text:
            # No judge needs this column, so one that holds no text is no fault.
            unread = pl.selectors.by_name("prompt", require_all=False)
            unread -= pl.selectors.string(include_categorical=True)
            block = replace(block, prompts=frame.drop(unread))
        prompts = _validate_prompts(block, report)
        batch = carried.of_prompts(prompts.batch, self._keeps_texts)
        if self._plans and self._other_blocks == 1 and block.name != PromptBlock.name:
            # A matrix is named after its file among other matrices, and not beside its plans.
            batch = replace(batch, ids=np.full(len(batch), None))
        if block.file is not None:
            drawn = np.flatnonzero(needs.unjudged(prompts) & batch.has_texts)
            keys = pl.Series(batch.prompt_keys[drawn].tolist(), dtype=pl.String)
            self._checkpoint.check_files(keys, block.numbers[batch.index[drawn]], block.file)
        if self._without:
            whole, batch = batch, without_labellers(batch, self._without)
            self.left_out += whole.values - batch.values
        for kind, names in (("response", batch.responses.values), ("prompt", batch.ids)):
            distinct = pl.Series(list(dict.fromkeys(names.tolist())), dtype=pl.String)
            self._lookalikes.check(kind, distinct)
        return prompts._replace(batch=batch, first_rows=block.numbers)


def read_rows(
    layout: Layout, table: RoleTable, report: bool, keeps_texts: bool = False
) -> Validated:
    """Validate a table of whole prompts. With `report`, a bad prompt does not raise."""
    cells = Cells(table, report)
    raw = layout.read(cells)
    texts = {**raw.texts, **carried.for_the_judge(cells)}
    raw = replace(raw, texts=texts, carry=partial(carried.of_table, cells, keeps_texts))
    prompts = validate(raw, cells.faults)
    # Prompts are numbered as they first appear.
    first_rows = table.rows[changes(np.maximum.accumulate(cells.prompt))]
    return prompts._replace(dropped_rows=cells.dropped, first_rows=first_rows)


def _unless_faulty(prompts: Validated, report: bool) -> Validated:
    if prompts.faults and not report:
        raise InputError(prompts.faults[0])
    return prompts


def _prompt_keys(table: RoleTable) -> pl.Series:
    """Each row's prompt, by its text if it has one, since two files may number them differently."""
    if "prompt" not in table.headers:
        return pl.repeat("", len(table.rows), eager=True)
    texts = prompt_texts(table)
    return table.text("prompt") if texts is None else texts.fill_null(table.text("prompt"))


def _name(block: Block) -> str:
    return block.layout.name if isinstance(block, TableBlock) else block.name


def _check_like_first(first: Block, block: Block) -> Block:
    """The block, if it has the same layout and roles as the input's first block."""
    if isinstance(first, PromptBlock) and isinstance(block, PromptBlock):
        if block.options == first.options:
            return block
        raise _unlike(block, "has other options than the first request; make them the same")
    if (
        isinstance(first, PromptBlock)
        or isinstance(block, PromptBlock)
        or block.layout != first.layout
    ):
        raise _unlike(block, f"holds {_name(block)}, after {_name(first)}; read them separately")
    if not len(block.table.rows):
        return replace(first, table=first.table.filter(np.zeros(len(first.table.rows), bool)))
    headers = {**block.table.headers, **first.table.headers}
    differing = first.table.headers.keys() ^ block.table.headers.keys()
    # A system message or a model's name may be absent from the first rows.
    for role in (role for role in differing if not role.startswith(("prompt ", "name_"))):
        message = f"column {quote(headers[role])} is only in part of the input; give it throughout"
        raise _unlike(block, message)
    if block.table.texts != first.table.texts:
        raise _unlike(block, "has texts where another file has names; read them separately")
    return block


def _unlike(block: Block, message: str) -> InputError:
    rows = block.table.rows if isinstance(block, TableBlock) else block.rows
    return InputError(Fault(message, row=int(rows[0]) if rows is not None and len(rows) else None))


def _split_block(block: PromptBlock) -> Iterator[PromptBlock]:
    for start in range(0, max(1, len(block.prompts)), PROMPTS_PER_CHUNK):
        chunk = slice(start, start + PROMPTS_PER_CHUNK)
        rows = None if block.rows is None else block.rows[chunk]
        yield replace(block, prompts=block.prompts[chunk], rows=rows)


def _to_json(block: PromptBlock) -> Sequence[msgspec.Raw | bytes]:
    if isinstance(block.prompts, pl.DataFrame):
        return block.prompts.write_ndjson().encode().splitlines()
    return block.prompts


def _validate_prompts(block: PromptBlock, report: bool) -> Validated:
    rows = None if block.rows is None else block.rows.tolist()
    if not isinstance(block.prompts, pl.DataFrame):
        return read_prompts(block.prompts, report, rows)
    prompts = _read_frame(block.prompts)
    faults = [replace(fault, row=rows and rows[fault.prompt or 0]) for fault in prompts.faults]
    if faults and not report:
        raise InputError(faults[0])
    return prompts._replace(faults=faults, rows=rows)


def _read_frame(frame: pl.DataFrame) -> Validated:
    # PyArrow takes a tenth of a second to import, which other files need not wait for.
    from nashduel_service.readers.arrow_prompts import check_columns, read_table

    # Arrow's form has tiers, and a file may list plain rankings as JSON does.
    if _depth(frame.schema.get("rankings")) == 2:
        tiers = pl.element().list.eval(pl.concat_list(pl.element()))
        frame = frame.with_columns(pl.col("rankings").list.eval(tiers))
    table = frame.to_arrow()
    check_columns(table.schema)
    return read_table(table, report=True)


def _depth(dtype: object) -> int:
    return 1 + _depth(dtype.inner) if isinstance(dtype, pl.List) else 0
