"""Plans the next votes for a file or a frame, and writes them for a labelling tool."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nashduel_service.data.batch import Batch
from nashduel_service.data.json_text import to_json
from nashduel_service.data.labellers import without_labellers
from nashduel_service.data.plan_keys import ID_COLUMN
from nashduel_service.data.spool import Spool
from nashduel_service.data.validate import Validated
from nashduel_service.destination import check_destination, draft_of
from nashduel_service.engine.engine import Engine
from nashduel_service.errors import InputError
from nashduel_service.library import Input
from nashduel_service.operations.labellers import find_flagged
from nashduel_service.operations.plans import PlannedVotes, make_plan, plannable
from nashduel_service.readers.blocks import ReadOptions, TableBlock
from nashduel_service.readers.layouts.roles import Selection
from nashduel_service.readers.shards import Shards
from nashduel_service.readers.sources import Source
from nashduel_service.schemas.plans import PlanOptions, PlanSummary

_ROWS_AT_ONCE = 2**13
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_CHANGED = r"(?i)^(['\t\r]|\s*[=+\-@＝＋－＠]|\s*([$(]?\.?\d[\d\s.,:/%e+\-)]*|true|false)\s*$)"
_SAME_AS_A_NUMBER = r"^(0|[1-9]\d{0,10}|(0|[1-9]\d{0,4})\.\d{0,3}[1-9])$"


@dataclass(frozen=True)
class PlanAnswer:
    """What `nashduel_service.plan` returns."""

    votes: PlannedVotes = field(repr=False)
    dropped_labellers: list[str] | None = None
    """With `drop_flagged`, those whose votes were left out."""

    @property
    def summary(self) -> PlanSummary:
        """The counts and the forecast."""
        return self.votes.summary

    @cached_property
    def pairs(self) -> pl.DataFrame:
        """One row for each vote to collect, with an empty `winner`, as in the plan's file."""
        return _table(self.votes.rows, escaped=False)

    def to_json(self) -> bytes:
        """The body that `POST /v1/plans` would return, with how the input was read."""
        body = self.votes.to_schema()
        body.dropped_labellers = self.dropped_labellers
        return body.model_dump_json().encode()

    def write(self, path: str | Path) -> None:
        """Write `pairs` to .csv, .jsonl or .parquet, whole or not at all."""
        check_output(path := Path(path))
        with draft_of(path) as draft:
            match path.suffix.lower():
                case ".csv":
                    _write_csv(_table(self.votes.rows, escaped=True), draft)
                case ".jsonl":
                    self.pairs.write_ndjson(draft)
                case _:
                    self.pairs.write_parquet(draft)


def plan_on(engine: Engine, data: Input, options: Mapping[str, Any]) -> tuple[PlanAnswer, Source]:
    """`options` override those of a saved request."""
    data = replace(data, purpose="plan", keeps_texts=True, keeps_labellers=True)
    with data.named_in_errors():
        source = data.open()
    saved = {name: x for name, x in source.options.items() if name in PlanOptions.model_fields}
    parsed = PlanOptions.parse({**saved, **options})
    # A file may be a pipe, so it is read once and its chunks wait on disk.
    with data.named_in_errors(), closing(Spool(_batches(source, data.progress))) as batches:
        kept, dropped = _without_flagged(engine, parsed, batches)
        planned = make_plan(engine, parsed, kept)
    planned.summary.input = source.summary
    return PlanAnswer(planned, dropped), source


def _without_flagged(
    engine: Engine, options: PlanOptions, batches: Iterable[Batch]
) -> tuple[Iterable[Batch], list[str] | None]:
    """Every prompt keeps its responses: one that only the flagged voted on needs votes most."""
    if not options.drop_flagged:
        return batches, None
    whole = Batch.concatenate(list(batches))
    names = find_flagged(engine, Validated(whole, []), options.unranked)
    options.check_dropped(names)
    return [without_labellers(whole, names)], names


def _batches(source: Source, progress: Callable[[str, float], None]) -> Iterator[Batch]:
    start = 0
    for chunk in source.chunks(lambda share: progress("Reading", share)):
        try:
            batch = plannable(chunk(False))
        except InputError as error:
            if error.fault.prompt is None:
                raise
            raise InputError(replace(error.fault, prompt=start + error.fault.prompt)) from None
        yield replace(batch, index=start + np.arange(len(batch)))
        start += len(batch)


def check_output(path: Path, *sources: Path) -> None:
    """Refuse an output that cannot work, or that would replace votes that were paid for."""
    check_destination(path, *sources)
    if path.is_file() and _has_verdicts(path):
        raise InputError("is a plan with winners filled in; choose another name", str(path))


def _has_verdicts(path: Path) -> bool:
    try:
        for block in Shards(path).blocks(ReadOptions(Selection())):
            if not isinstance(block, TableBlock) or block.layout.name != "plan":
                return False
            if (block.table.text("winner") != "").any():
                return True
    except InputError:
        with path.open("rb") as file:
            return ID_COLUMN.encode() in file.read(2**16)
    return False


def _table(rows: pl.DataFrame, escaped: bool) -> pl.DataFrame:
    """The columns that a labeller sees, and that are read back."""
    are_texts = not (rows["text_a"].has_nulls() or rows["text_b"].has_nulls())
    # A row's id starts with how to read it back: texts or names, and whether they are escaped.
    flags = pl.lit(("t" if are_texts else "n") + "e" * escaped)
    name = pl.coalesce("prompt", pl.col("index").cast(pl.String))
    prompt = pl.coalesce("prompt_text", name)
    has_ids = rows.select((pl.col("prompt") != prompt).any()).item()
    models = ["model_a", "model_b"] * bool(rows["model_a"].count() or rows["model_b"].count())
    # A trainer needs the messages, of which `prompt` has only a transcript.
    chat = [
        x for x in ("messages", "tools") if rows[x].count() and not rows["messages"].has_nulls()
    ]
    return rows.select(
        *[name.alias("prompt_id")] * has_ids,
        prompt.alias("prompt"),
        *(pl.coalesce(f"text_{side}", side).alias(side) for side in "ab"),
        pl.lit(None, pl.String).alias("winner"),
        *(x for x in ("labeller", "batch", "exclude") if x in rows),
        *models,
        *chat,
        pl.concat_str(flags, "prompt_key", "key_a", "key_b", separator="-").alias(ID_COLUMN),
    )


def _write_csv(table: pl.DataFrame, path: Path) -> None:
    """A slice at a time, since escaping copies the texts that rows share."""
    with path.open("wb") as file:
        for start in range(0, max(1, len(table)), _ROWS_AT_ONCE):
            rows = _for_a_spreadsheet(table.slice(start, _ROWS_AT_ONCE))
            rows.write_csv(file, include_header=not start)


def _for_a_spreadsheet(table: pl.DataFrame) -> pl.DataFrame:
    """Lists as JSON, and an apostrophe before each text that would not stay as it is."""
    if "exclude" in table:
        table = table.with_columns(exclude=to_json(table["exclude"]))
    texts = pl.selectors.string()
    changed = texts.str.contains(_CHANGED) & ~texts.str.contains(_SAME_AS_A_NUMBER)
    escaped = pl.when(changed).then(texts.str.replace("^", "'")).otherwise(texts)
    return table.with_columns(escaped)
