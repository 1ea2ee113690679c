"""Runs an operation on a Ray data set, with the results of a single process."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce
from operator import add
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import ray.data
from ray.data.context import ShuffleStrategy
from ray.exceptions import RayError

from nashduel_service.data.numbering import number_texts
from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.operations.common.answer import ERROR
from nashduel_service.readers.blocks import Block, ReadOptions, TableBlock
from nashduel_service.readers.formats.frames import block_of, to_frame
from nashduel_service.readers.layouts.identity import has_prompt
from nashduel_service.readers.layouts.roles import ColumnNames, Outcomes, Selection
from nashduel_service.readers.sources import Source
from nashduel_service.schemas.catalogue import SCHEMAS
from nashduel_service.schemas.options import Options
from nashduel_service.schemas.results import Summary

ROW = "row"
_INDEX, _BUCKET, _TOTALS = "nashduel index", "nashduel bucket", "nashduel totals"
_ROWS_A_BUCKET = 2**17
_PROMPTS_A_BATCH = 2**13


class Results(NamedTuple):
    dataset: ray.data.Dataset
    """One row a prompt, in no order. `row` is where the prompt is first in the input, from 1."""
    summary: Summary


def run(
    operation: str,
    dataset: ray.data.Dataset,
    *,
    columns: ColumnNames | None = None,
    outcomes: Outcomes | None = None,
    responses: object = None,
    responses_columns: ColumnNames | None = None,
    model: str | PathLike[str] | None = None,
    workers: int = 2,
    resources: Mapping[str, Any] | None = None,
    **options: Any,
) -> Results:
    """Run a per-prompt operation on a Ray data set.

    Args:
        operation: An endpoint's name, such as `analyze` or `targets`.
        dataset: One prompt a row, or a table with a prompt column.
        columns: The column that plays any role.
        outcomes: What values in the column of winners mean: a, b, tie or skip.
        responses: A frame, or a path that the workers can read, with one row a response.
        responses_columns: The column of `responses` that plays any role.
        model: A folder from `train` that the workers can read. It judges the texts.
        workers: The most actors that solve.
        resources: What each of them asks of Ray, such as `{"num_gpus": 1}`.
        **options: The endpoint's options.

    Returns:
        The results as a data set, and the summary of all prompts.

    Raises:
        InputError: For bad input, or an option that needs all prompts in one process.
    """
    if operation not in SCHEMAS:
        raise InputError(f"{quote(operation)} is not one of {', '.join(SCHEMAS)}")
    parsed = SCHEMAS[operation].options.parse(options)
    if option := parsed.whole_input_option:
        raise InputError(Fault("needs all prompts in one process; run it there", option))
    chosen = Selection.of(columns or {}, "judge" if model else "votes", outcomes)
    chosen = replace(chosen, samples=operation == "diversity" and responses is None)
    chosen.check_roles()
    # A prompt's responses follow the order of its rows, so that order must not vary between runs.
    dataset.context.execution_options.preserve_order = True
    # The default shuffle of Ray 2.61 can hang while it rebuilds what a lost node held.
    dataset.context.shuffle_strategy = ShuffleStrategy.SORT_SHUFFLE_PULL_BASED
    dataset = dataset.materialize()
    rows = dataset.count()
    if not rows:
        raise InputError("the data set is empty")
    head = dataset.take_batch(1, batch_format="pyarrow")
    if b"ClassLabel" in (head.schema.metadata or {}).get(b"huggingface", b""):
        # The labels' names are in metadata, which a shuffle does not keep.
        dataset = dataset.map_batches(_with_labels, batch_format="pyarrow", batch_size=None)
    first = _block(to_frame(head), chosen)
    if isinstance(first, TableBlock) and not first.shape:
        # Nested fields and published shapes need columns that are not named here.
        used = set(first.table.headers.values())
        if used <= set(head.column_names):
            dataset = dataset.select_columns(list(used))
    numbered = dataset.zip(ray.data.range(rows).rename_columns({"id": _INDEX}))

    stage: dict[str, Any] = {
        "batch_format": "pyarrow",
        # A pool of fixed size could take every CPU, and leave none for the tasks that feed it.
        "compute": ray.data.ActorPoolStrategy(min_size=1, max_size=workers),
        "fn_constructor_args": (operation, parsed, chosen, responses, responses_columns, model),
        **(resources or {}),
    }
    if isinstance(first, TableBlock):
        buckets = max(4 * workers, rows // _ROWS_A_BUCKET)
        groups = _group(numbered.repartition(buckets), first, chosen, buckets)
        solved = groups.map_groups(_Solver, **stage)
    else:
        solved = numbered.map_batches(_Solver, batch_size=_PROMPTS_A_BATCH, **stage)
    results = _collect(solved, SCHEMAS[operation].summary)
    if results.summary.input:
        results.summary.input.unused_columns = list(first.ignored)
    return results


def _with_labels(rows: pa.Table) -> pa.Table:
    return to_frame(rows).to_arrow(compat_level=pl.CompatLevel.oldest())


def _group(numbered: ray.data.Dataset, first: TableBlock, chosen: Selection, buckets: int) -> Any:
    """A group is a bucket of whole prompts, since a call for each would lose the batching."""
    if not has_prompt(first.table.headers):
        raise InputError("a table needs a prompt column to be shared out; name it in `columns`")
    place = partial(_add_bucket, chosen, buckets)
    return numbered.map_batches(place, batch_format="pyarrow", batch_size=None).groupby(_BUCKET)


def _add_bucket(chosen: Selection, buckets: int, rows: pa.Table) -> pa.Table:
    whole = _source(pl.DataFrame(rows), chosen).table()
    assert whole is not None
    ids, index = number_texts(whole[1].text("prompt"))
    # An empty row has no prompt, and a row of lists has become several.
    numbers, bucket = rows[_INDEX].to_numpy() + 1, np.zeros(len(rows), np.uint64)
    order = numbers.argsort()
    places = order[numbers.searchsorted(whole[1].rows, sorter=order)]
    bucket[places] = (ids.hash().to_numpy() % buckets)[index]
    return rows.append_column(_BUCKET, pa.array(bucket))


def _block(frame: pl.DataFrame, chosen: Selection) -> Block:
    rows = frame[_INDEX].to_numpy() if _INDEX in frame else np.arange(len(frame))
    return block_of(frame.drop(_INDEX, _BUCKET, strict=False), rows + 1, ReadOptions(chosen))


def _source(frame: pl.DataFrame, chosen: Selection) -> Source:
    return Source(iter([_block(frame, chosen)]), by_text=chosen.purpose == "judge")


class _Solver:
    """One for each worker, which keeps its compiled kernels. A batch may be run again."""

    def __init__(
        self,
        operation: str,
        options: Options,
        chosen: Selection,
        responses: object,
        responses_columns: ColumnNames | None,
        model: str | PathLike[str] | None,
    ) -> None:
        # The tasks that only move rows import this module too, and must not load JAX.
        from nashduel_service import library
        from nashduel_service.engine.engine import shared_engine
        from nashduel_service.judges.settings import open_scheduler
        from nashduel_service.operations.catalogue import OPERATIONS
        from nashduel_service.schemas.settings import JudgeSettings

        judge = open_scheduler(JudgeSettings(Path(model) if model else None))
        self._job = library.file_job(shared_engine(), OPERATIONS[operation], options, judge)
        self._chosen, self._table = chosen, None
        if responses is not None:
            table = library.Input(responses, responses_columns or {})
            self._table = library.read_responses(table, self._job.reports_errors)

    def __call__(self, batch: pa.Table) -> pa.Table:
        from nashduel_service import library, pipeline
        from nashduel_service.pipeline.checks import check

        job, source = self._job, _source(pl.DataFrame(batch).sort(_INDEX), self._chosen)
        prompts = source.whole(job.reports_errors)
        rows = prompts.first_rows
        assert rows is not None
        checked = check(job, library.prepare(job, prompts, source, self._table))
        answer = reduce(add, pipeline.blocking(pipeline.run_checked(job, [checked.at(rows - 1)])))
        answer.summary.input = source.summary
        results = answer.results
        if job.reports_errors and not answer.faults:
            results = results.with_columns(error=pl.lit(None, ERROR))
        totals = pl.repeat(None, len(results), dtype=pl.String, eager=True)
        summary = answer.summary.model_dump_json(exclude_computed_fields=True)
        extra = pl.Series(ROW, rows), totals.scatter(0, summary).alias(_TOTALS)
        return results.with_columns(extra).to_arrow(compat_level=pl.CompatLevel.oldest())


def _collect(solved: ray.data.Dataset, model: type[Summary]) -> Results:
    """Each batch's summary is stored in its first row, so a retried batch counts once."""
    try:
        solved = solved.materialize()
    except RayError as error:
        cause: BaseException | None = error
        while cause is not None and type(cause) is not InputError:
            cause = getattr(cause, "cause", None) or cause.__cause__
        raise (cause or error) from None
    filled = solved.select_columns([_TOTALS]).map_batches(
        pa.Table.drop_null, batch_format="pyarrow"
    )
    summaries = sorted(row[_TOTALS] for row in filled.iter_rows())
    parts = list(map(model.model_validate_json, summaries))
    if len({part.input.layout for part in parts if part.input}) > 1:
        raise InputError("only some prompts have soft verdicts; give all as a probability column")
    return Results(solved.drop_columns([_TOTALS]), reduce(add, parts))
