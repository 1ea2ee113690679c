"""What an export wrote and left out, and how to train on it."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nashduel_service.cli.render.reading import CYCLES_BY_CHANCE, about_prior, notes, smooths_cycles
from nashduel_service.cli.render.text import lines, show
from nashduel_service.exporting import Export
from nashduel_service.readers.sources import Source
from nashduel_service.report.text import counted
from nashduel_service.schemas.export import ExportSummary

_CONFIGS = {"dpo": "DPOConfig", "reward": "RewardConfig", "sft": "SFTConfig", "kto": "KTOConfig"}
_ENDS = {
    "reward": "Once trained, the softmax of a prompt's rewards is the target.",
    "sft": "SFT converges to the target, from any model.",
    "kto": "KTO moves towards the target and does not stop there: in the end it drops the "
    "minority's responses. To keep them, use --format sft or dpo.",
}
_PLAIN = (
    "The rows are plain texts, so TRL applies no chat template and puts nothing between a prompt "
    "and its response. For a chat model, add --chat."
)


def as_json(export: Export) -> str:
    summary = export.summary.model_dump(mode="json")
    return json.dumps({"summary": summary, "settings": export.settings})


def show_export(export: Export, source: Source, output: Path, options: Mapping[str, Any]) -> None:
    written = lines(*_written(export.summary, output, options))
    training = lines(*_training(export, options["format"]), *([] if export.chat else [_PLAIN]))
    # The unconverged prompts have their line among those left out.
    summary = export.summary.model_copy(update={"unconverged": 0})
    show([written, training, *about_prior(summary)], notes(summary, export.faults, source))


def _written(summary: ExportSummary, output: Path, options: Mapping[str, Any]) -> Iterator[str]:
    rows, total = counted(summary.rows, "row"), counted(summary.prompts + summary.failed, "prompt")
    yield f"Wrote {rows} to {output}, for {summary.exported:,} of {total}."
    yield "Rows repeat on purpose: how often each appears is what carries the target."
    for reason, count in summary.left_out().items():
        yield f"Left out {counted(count, 'prompt')}: {reason}."
    if count := summary.both_bad_responses:
        yield f'Never chosen, for being voted "both bad": {counted(count, "response")}.'
    if options.get("min_confidence") and (count := summary.without_votes):
        yield f"--min-confidence needs votes, and could not test {counted(count, 'prompt')}."
    if smooths_cycles(options.get) and summary.exported > summary.without_votes:
        yield CYCLES_BY_CHANCE
    if count := summary.loser_rows:
        yield f"Rows that favour a response that lost all of its votes: {count:,}."


def _training(export: Export, kind: str) -> Iterator[str]:
    settings = ", ".join(f"{name}={value!r}" for name, value in export.settings.items())
    yield f"Train with {_CONFIGS[kind]}({settings})."
    if kind != "dpo":
        yield _ENDS[kind]
        return
    given, others = export.summary.with_reference, export.summary.exported
    if given:
        yield "DPO then converges to the target, if it starts from the input's reference."
    if others := others - given:
        which = f"For the {counted(others, 'prompt')} without one, DPO" if given else "DPO then"
        yield (
            f"{which} converges to the target times the reference model's probabilities. That is "
            "the target if the reference finds a prompt's responses equally likely. Otherwise give "
            "their reference_logprob with --responses, or use --format sft."
        )
