"""What to do after each command, as commands that run on the same input."""

import os
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from nashduel_service.operations.common.answer import Answer
from nashduel_service.readers.formats.unpack import STANDARD_INPUT
from nashduel_service.readers.layouts.identity import holds_text, kind_of
from nashduel_service.readers.layouts.recognise import JUDGE_OUTPUT
from nashduel_service.readers.layouts.roles import PEOPLE, TEXT_HEADERS, Selection, plain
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
_NOT_REPEATED = {"file", "output", "report", "as_json", "cache_dir"}
_PLANNED_A_PROMPT, _MOST_PLANNED = 20, 1000
_TEST_THE_MISFIT = "Test whether the misfit is more than chance."
_PATHS = ("responses", "model", "encoder_dir")


@dataclass(frozen=True)
class Invocation:
    """The command that is running, from which to write others."""

    flags: Mapping[str, Any]
    """Its parameters by name, as they were typed."""
    for_page: bool = False
    """A page is passed on, so its commands run in the input's folder and name none above it. They
    also leave out a server's address."""

    def step(
        self, why: str, command: str, *words: str, keeping: Collection[str] | None = None
    ) -> Step:
        """A command on the same input.

        Args:
            why: What it is for, in a sentence.
            command: Its name.
            words: Its own flags, not yet quoted.
            keeping: The running command's flags that it shares; by default all but the outputs.
        """
        files = [STANDARD_INPUT if _is_piped(x) else self._path(x) for x in self._files]
        if STANDARD_INPUT in files:
            why += " Pipe the same input into it."
        names = [name for name in self.flags if name not in _NOT_REPEATED]
        kept = (x for name in names if keeping is None or name in keeping for x in self._flag(name))
        return Step(why, [*map(shell_word, ("nashduel", command, *files, *kept, *words))])

    def wrote(self, otherwise: str | None = None) -> list[str]:
        """A note on each file that the command wrote, or on how to get one."""
        notes = [f"Wrote {path}." for path in map(self.flags.get, ("output", "report")) if path]
        return [*notes, otherwise] if otherwise and not self.flags.get("output") else notes

    def new_file(self, stem: str, suffix: str) -> str:
        """A name for an output that replaces nothing, and does not become a shard of the input."""
        folder = self._folder if self.for_page else Path.cwd()
        above = "../" * (folder in map(_absolute, self._files))
        names = (f"{above}{stem}{f'-{k}' * (k > 1)}{suffix}" for k in count(1))
        return next(name for name in names if not os.path.lexists(folder / name))

    @property
    def _files(self) -> list[str]:
        return list(map(str, self.flags["file"]))

    @cached_property
    def _folder(self) -> Path:
        folders = [_absolute(x).parent for x in self._files if not _is_piped(x)]
        return Path(os.path.commonpath(folders)) if folders else Path.cwd()

    def _path(self, typed: str) -> str:
        if self.for_page:
            path = _absolute(typed)
            inside = path.is_relative_to(self._folder)
            typed = str(path.relative_to(self._folder)) if inside else path.name
        return f"./{typed}" if typed.startswith("-") else typed

    def _flag(self, name: str) -> Iterator[str]:
        flag, given = f"--{name.replace('_', '-')}", self.flags[name]
        if given is True:
            yield flag
        elif given is False:
            yield from ["--no-misfit"] * (name == "misfit")
        elif (name, given) != ("encoding", "utf-8") and not (
            self.for_page and name == "encoder_url"
        ):
            for value in given if isinstance(given, list | tuple) else [given]:
                if value is not None:
                    yield from (flag, self._path(str(value)) if name in _PATHS else str(value))


class Run(NamedTuple):
    """An operation that has finished: its answer, its input and its command."""

    answer: Answer
    source: Source
    ran: Invocation

    def option(self, name: str) -> Any:
        """The value of a flag, or else that in a saved request, or else None."""
        given = self.ran.flags.get(name)
        return self.source.options.get(name) if given is None else given


def _absolute(typed: str) -> Path:
    # `resolve` would follow a link to a file of another name.
    return Path(os.path.abspath(typed))  # noqa: PTH100


def _is_piped(typed: str) -> bool:
    """Standard input, or the name that a shell gave to a pipe."""
    return typed == STANDARD_INPUT or str(Path(typed).parent) in (
        "/dev",
        "/dev/fd",
        "/proc/self/fd",
    )


def shell_word(text: str) -> str:
    r"""One word of a command. What cannot be printed is written as bytes, for bash and zsh.

    >>> print(shell_word("my $votes.csv"), shell_word("it's\n"))
    'my $votes.csv' $'it\x27s\x0a'
    """
    if text.isprintable():
        return shlex.quote(text)
    escaped = (
        c if c.isprintable() and c not in "'\\!" else "".join(f"\\x{x:02x}" for x in os.fsencode(c))
        for c in text
    )
    return f"$'{''.join(escaped)}'"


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
    names_people = not {*map(plain, PEOPLE)}.isdisjoint(map(plain, headers))
    if not names_people or ran.flags.get("drop_flagged") or ran.flags.get("model"):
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
