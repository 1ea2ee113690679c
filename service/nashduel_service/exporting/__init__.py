"""Writes a target as the file that a TRL trainer loads.

Trainers ignore weights, so a target is expressed by how often each row appears:

1. `shares` is an operation in the pipeline, which finds how often each response is chosen.
2. `draws` rounds those shares to rows.
3. `tables` gives the rows their texts or messages.
4. `writers` writes them.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nashduel_service.activity import doing
from nashduel_service.destination import draft_of
from nashduel_service.engine.engine import Engine
from nashduel_service.errors import Fault, InputError
from nashduel_service.exporting.shares import operation_for
from nashduel_service.exporting.tables import Tables
from nashduel_service.exporting.writers import WRITERS
from nashduel_service.judges.scheduler import JudgeScheduler
from nashduel_service.library import Input, stream_on
from nashduel_service.readers.sources import Source
from nashduel_service.schemas.alignment import TargetOptions
from nashduel_service.schemas.export import ExportOptions, ExportSummary, Format

_log = logging.getLogger(__name__)

SUFFIXES = tuple(WRITERS)
_SETTINGS: Mapping[Format, Mapping[str, Any]] = {
    # At any other β, DPO ends at the shares to the power 1/β.
    "dpo": {"beta": 1.0, "loss_type": ["sigmoid"]},
    "reward": {},
    "sft": {"completion_only_loss": True},
    "kto": {"desirable_weight": 1.0, "undesirable_weight": 1.0},
}
_LOSERS = (
    "%s of the %s rows teach the model a response that LOST all of its votes, such as a rejected "
    "text. By default a few votes are weak evidence, so the loser keeps a share. If your labels "
    "are final, as for wrong or unsafe answers, add --estimate observed. To keep these rows "
    "without this warning, add --estimate posterior"
)


@dataclass(frozen=True)
class Export:
    """What `nashduel_service.export` wrote.

    Attributes:
        summary: Counts of the rows, and of the prompts left out for each reason.
        settings: Keywords for the trainer's config, as in `DPOConfig(**export.settings)`.
        faults: The prompts that failed under `on_error="report"`, each with its place and cause.
        chat: Whether the rows hold messages, and not plain texts.
    """

    summary: ExportSummary
    settings: dict[str, Any]
    faults: list[Fault]
    chat: bool


def export_on(
    engine: Engine,
    data: Input,
    output: Path,
    options: Mapping[str, Any],
    responses: Input | None = None,
    scheduler: JudgeScheduler | None = None,
) -> tuple[Export, Source]:
    """Write `output`, whole or not at all. The other arguments are those of `stream_on`."""
    # A saved request cannot hold these options, so they are known before anything is read.
    own = ExportOptions.model_fields.keys() - TargetOptions.model_fields.keys()
    parsed = ExportOptions.parse({name: options[name] for name in own & options.keys()})
    data = replace(data, purpose="export", keeps_texts=True)
    answers, source = stream_on(engine, operation_for(parsed), data, options, responses, scheduler)
    tables = Tables(answers, parsed)
    with draft_of(output) as draft, doing("Writing the rows"):
        WRITERS[output.suffix.lower()](tables, draft)
        summary = tables.summary
        if not summary.rows:
            raise _nothing_to_write(summary, tables.faults)
    if summary.loser_rows and options.keys().isdisjoint(("estimate", "prior")):
        _log.warning(_LOSERS, f"{summary.loser_rows:,}", f"{summary.rows:,}")
    return Export(summary, dict(_SETTINGS[parsed.format]), tables.faults, tables.chat), source


def _nothing_to_write(summary: ExportSummary, faults: Sequence[Fault]) -> InputError:
    reasons = summary.left_out() | {f"an error, such as {x}": summary.failed for x in faults[:1]}
    listed = "".join(f". Prompts left out, {count:,}: {why}" for why, count in reasons.items())
    return InputError(f"there is nothing to train on, so no file was written{listed}")
