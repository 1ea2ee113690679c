"""What to do after each command, as commands that run on the same input."""

from collections.abc import Collection
from typing import Any, NamedTuple

from nashduel_service.cli.invocation import Invocation
from nashduel_service.operations.common.answer import Answer
from nashduel_service.readers.formats.unpack import STANDARD_INPUT
from nashduel_service.readers.layouts.identity import holds_text, kind_of
from nashduel_service.readers.layouts.recognise import JUDGE_OUTPUT
from nashduel_service.readers.layouts.roles import TEXT_HEADERS, Selection, names_people
from nashduel_service.readers.layouts.suspects import suspect
from nashduel_service.readers.sources import Source
from nashduel_service.report.findings import Fit, Step, has_few_votes
from nashduel_service.schemas.alignment import TargetSummary
from nashduel_service.schemas.analysis import AnalyzeSummary
from nashduel_service.schemas.estimates import EstimateOptions
from nashduel_service.schemas.labellers import Labellers
from nashduel_service.schemas.leaderboard import Leaderboard
from nashduel_service.schemas.plans import MAX_PLANNED_RESPONSES

_READING = ("column", "outcome", "encoding")
_ESTIMATING = (
    *_READING,
    *("drop_flagged", "responses", "responses_column", "model"),
    *("encoder_dir", "encoder_url", "encoder_model", *EstimateOptions.model_fields),
)
_PLANNED_A_PROMPT, _MOST_PLANNED = 20, 1000
_TEST_THE_MISFIT = "Test whether the misfit is more than chance."


class Run(NamedTuple):
    """An operation that has finished: its answer, its input and its command."""

    answer: Answer
    source: Source
    ran: Invocation

    def option(self, name: str) -> Any:
        """The value of a flag, or else that in a saved request, or else None."""
        given = self.ran.flags.get(name)
        return self.source.options.get(name) if given is None else given


def after_analysis(summary: AnalyzeSummary, run: Run) -> list[Step]:
    """The step that the verdict calls for, and at most one more."""
    _, source, ran = run
    fit, test = Fit.of_analysis(summary), summary.misfit
    if not summary.prompts:
        return []
    if fit is Fit.UNTESTED and (steps := misfit_test(ran)):
        return steps
    # The other commands would refuse a saved request's options for `analyze`.
    if not source.options.keys() <= EstimateOptions.model_fields.keys():
        why = "Write each prompt's Nash policy and preference-matching target."
        return [ran.step(why, "analyze", "-o", ran.new_file("results", ".parquet"))]
    if fit is Fit.UNKNOWN:
        why = "To find out, have several people compare three or more responses to each prompt."
        return _plan(why, run) or [_targets(why, ran, _ESTIMATING)]

    more = _labellers(source, ran)
    if fit in (Fit.POOR, Fit.CYCLES) or (fit is Fit.UNTESTED and summary.with_cycle):
        why = "Train towards the Nash policy, which no response beats. It needs no reward model."
        why += " Add --tau 0.1 to keep more variety." * (not ran.flags.get("tau"))
        return [_train(why, source, ran, "sft", ["tau", "psi"], "--objective", "nash"), *more]
    if not more and test and has_few_votes(test):
        more = _plan("To be surer, collect more votes.", run)
    why = "The misfit is no reason to avoid a reward model."
    return [_train(why, source, ran, "reward", ["prior"]), *more]


def misfit_test(ran: Invocation, why: str = _TEST_THE_MISFIT) -> list[Step]:
    """A model's verdicts have no chance in them to test."""
    return [] if ran.flags.get("model") else [ran.step(why, "analyze", "--misfit")]


def after_targets(summary: TargetSummary, run: Run) -> list[Step]:
    (_, source, ran), steps = run, []
    if summary.prompts > summary.unconverged and _can_export(source):
        why = "Trainers ignore weights, so write the targets as a file for TRL's SFT trainer."
        steps.append(
            ran.step(why, "export", "--format", "sft", "-o", ran.new_file("train", ".jsonl"))
        )
    if summary.uncertainty.need_votes:
        steps += _plan("To be surer, collect more votes.", run)
    return steps


def after_labellers(answer: Labellers, ran: Invocation) -> list[Step]:
    flagged, split = any(x.flags for x in answer.labellers), len(answer.groups) > 1
    # The other commands would count a judge's rows as a person's.
    if not (flagged or split) or ran.flags["judge_labellers"]:
        return []
    why = "Write each prompt's target" + ", which keeps every group's share" * split
    why += ", without the flagged labellers." if flagged else "."
    words = [*["--drop-flagged"] * flagged, "-o", ran.new_file("targets", ".parquet")]
    step = ran.step(why, "targets", *words, keeping=[*_READING, "unranked"])
    return [] if flagged and STANDARD_INPUT in step.words else [step]


def _plan(why: str, run: Run) -> list[Step]:
    """No step for an input that `plan` might refuse. In a table, prompts have distinct ids."""
    (answer, source, ran), summary = run, run.answer.summary
    columns: list[Any] = [part.columns["responses"] for part in answer.parts]
    widest = max(column.segments.lengths.max(initial=0) for column in columns)
    has_votes = source.columns and source.layout != JUDGE_OUTPUT.name and not ran.flags.get("model")
    if not has_votes or summary.failed or not 2 <= widest <= MAX_PLANNED_RESPONSES:
        return []
    budget = min(_MOST_PLANNED, _PLANNED_A_PROMPT * summary.prompts)
    why += f" This lists the {budget:,} votes that would help most."
    words = "--goal", "target", "--budget", str(budget), "-o", ran.new_file("pairs", ".csv")
    keeping = [*_READING, "unranked", "spread", "means", "drop_flagged"]
    return [ran.step(why, "plan", *words, keeping=keeping)]


def _labellers(source: Source, ran: Invocation) -> list[Step]:
    headers = [source.columns.get("labeller", ""), *source.summary.unused_columns]
    if (
        not any(map(names_people, headers))
        or ran.flags.get("drop_flagged")
        or ran.flags.get("model")
    ):
        return []
    why = "See whether the disagreement comes from careless labellers, or from groups that differ."
    return [ran.step(why, "labellers", keeping=[*_READING, "unranked"])]


def _targets(why: str, ran: Invocation, keeping: Collection[str], *words: str) -> Step:
    why += " This writes the share of each response to train towards."
    output = ran.new_file("targets", ".parquet")
    return ran.step(why, "targets", *words, "-o", output, keeping=keeping)


def _train(
    why: str, source: Source, ran: Invocation, trainer: str, options: list[str], *words: str
) -> Step:
    keeping = [*_ESTIMATING, *options]
    if not _can_export(source):
        return _targets(why, ran, keeping, *words)
    why += f" This writes a file for TRL's {'SFT' if trainer == 'sft' else trainer} trainer."
    output = ran.new_file("train", ".jsonl")
    return ran.step(why, "export", *words, "--format", trainer, "-o", output, keeping=keeping)


def _can_export(source: Source) -> bool:
    """Whether the headers show the texts that a trainer needs, and no context left unread."""
    roles, unused = source.columns, source.summary.unused_columns
    prompt = source.summary.columns.get("prompt", [])
    kinds = set(map(kind_of, [prompt] if isinstance(prompt, str) else prompt))
    responses = [holds_text(x, roles[x], Selection()) for x in TEXT_HEADERS if x in roles]
    only_export_minds = any(
        suspect(x, roles, True, "export", unused) != suspect(x, roles, True, "votes", unused)
        for x in unused
    )
    has_texts = (
        bool(responses) and all(responses) and not kinds <= {"id", "turn", "system", "tools"}
    )
    return has_texts and not only_export_minds


def after_leaderboard(board: Leaderboard, source: Source, ran: Invocation) -> list[Step]:
    if not board.items:
        return []
    unchecked = ran.flags.get("position") is None and "position" not in source.options
    if unchecked and source.layout == "votes" and board.fit.model == "bradley-terry":
        why = "Check that the ranking holds once any advantage of being shown first is taken out."
        return [ran.step(why, "leaderboard", "--position")]
    if ran.flags.get("output"):
        return []
    output = ran.new_file("ratings", ".csv")
    why = "Save the ratings. Publish each with its rank range, which says how sure its rank is."
    if sum(bool(item.nash) for item in board.items) > 1:
        why = "Save the table. No item beats all the rest, so publish the Nash shares too."
    return [ran.step(why, "leaderboard", "-o", output)]
