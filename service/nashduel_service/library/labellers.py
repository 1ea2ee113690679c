"""Studies an input's labellers, and leaves out those who are flagged."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from nashduel_service import pipeline
from nashduel_service.data.validate import Validated
from nashduel_service.engine.engine import Engine
from nashduel_service.library.inputs import (
    Input,
    parse_options,
    with_its_own_flag,
)
from nashduel_service.operations.labellers import LABELLERS, find_flagged, pool_crowd
from nashduel_service.operations.labellers.results import LabellersAnswer
from nashduel_service.readers.formats.unpack import STANDARD_INPUT
from nashduel_service.readers.sources import Source
from nashduel_service.schemas.labellers import LabellersOptions
from nashduel_service.schemas.options import Unranked, refuse


def study_on(
    engine: Engine, data: Input, options: Mapping[str, Any], judge: Input | None = None
) -> tuple[LabellersAnswer, Source]:
    """Study the labellers of `data`. `judge` has a model's verdicts on the same prompts."""
    prompts, source = _read_labelled(data)
    parsed, verdicts = parse_options(LabellersOptions, options, source, data), None
    if judge:
        with with_its_own_flag("--judge-column"):
            verdicts, _ = _read_labelled(judge)
    with data.named_in_errors():
        table = pool_crowd(parsed, prompts, verdicts)
    del prompts, verdicts
    (answer,) = pipeline.blocking(
        pipeline.run_whole(engine, LABELLERS, parsed, lambda: table, None)
    )
    return answer.model_copy(update={"input": source.summary}), source


def without_flagged(engine: Engine, data: Input, unranked: Unranked = "skip") -> Input:
    """`data`, to be read again as if it lacked the rows of those whom `labellers` flags."""
    if isinstance(data.data, Iterator) or any(
        str(path) == STANDARD_INPUT or path.is_fifo() for path in data.shards.files
    ):
        refuse("drop_flagged", "reads the input twice, and a stream cannot be; save it to a file")
    prompts, _ = _read_labelled(replace(data, purpose="votes", keeps_texts=False), report=True)
    return replace(data, dropped_labellers=sorted(find_flagged(engine, prompts, unranked)))


def _read_labelled(data: Input, report: bool = False) -> tuple[Validated, Source]:
    data = replace(data, keeps_labellers=True)
    with data.named_in_errors():
        source = data.open()
        return source.whole(report), source
