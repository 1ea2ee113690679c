"""The commands that run an operation on a file, each as a list of its flags."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer

from nashduel_service.cli import flags, shared
from nashduel_service.cli.judge_flags import MODEL, takes_judge

_OF_AN_OBJECTIVE = {
    "objective": flags.Objective,
    "alpha": flags.Alpha,
    "log_alpha": flags.LogAlpha,
    "beta": flags.Beta,
    "tau": flags.Tau,
    "psi": flags.Psi,
}
_OF_EVERY_COMMAND = {
    "prior": flags.Prior,
    "as_json": flags.AsJson,
    "output": flags.Output,
    "column": flags.Columns,
    "responses": flags.Responses,
    "responses_column": flags.ResponsesColumns,
    "unranked": flags.Unranked,
    "missing": flags.Missing,
    "max_pairs": flags.MaxPairs,
    "on_error": flags.OnError,
    "encoding": flags.Encoding,
    "cache_dir": shared.CacheDir,
}
_DEFAULTS = {"as_json": False, "encoding": "utf-8"}


def _command(operation: str, description: str, **own: Any) -> Callable[..., None]:
    """Typer reads the flags from a signature, which is built here so that they are listed once."""

    def command(**given: Any) -> None:
        shared.run_on_file(operation, **given)

    options = (
        Parameter(name, Parameter.KEYWORD_ONLY, default=_DEFAULTS.get(name), annotation=flag)
        for name, flag in (own | _OF_EVERY_COMMAND).items()
    )
    file = Parameter("file", Parameter.KEYWORD_ONLY, annotation=flags.File)
    command.__signature__ = Signature([file, *options])  # type: ignore[attr-defined]
    command.__doc__ = description
    return takes_judge(MODEL)(command)


COMMANDS = {
    "analyze": _command(
        "analyze",
        "Find each prompt's winner or cycle, Nash policy, Bradley–Terry fit and matching target.",
        tau=Annotated[
            float | None,
            typer.Option(help="The weight of the Nash game's KL penalty; 0 by default."),
        ],
        psi=flags.Psi,
        method=Annotated[
            str | None, typer.Option(help="exact (the default), or a method of mirror descent.")
        ],
        report=flags.Report,
        max_steps=Annotated[int | None, typer.Option(help="The most steps that it takes.")],
        misfit=Annotated[
            bool | None, typer.Option("--misfit", help="Test whether the misfit is real or noise.")
        ],
        seed=Annotated[int | None, typer.Option(help="Decides that test's draws; 0 by default.")],
        false_discovery_rate=Annotated[
            float | None, typer.Option(help="For its tests of single prompts; 0.05 by default.")
        ],
    ),
    "targets": _command(
        "targets",
        "Find the policy that an objective ends at. -o writes one row a response, with its weight.",
        **_OF_AN_OBJECTIVE,
    ),
    "sample": _command(
        "samples",
        "Draw from an objective's target or, with nash_rs, draw opponents of a policy. "
        "-o writes one row a draw.",
        count=Annotated[int | None, typer.Option(help="The draws for each prompt; 1 by default.")],
        seed=Annotated[int | None, typer.Option(help="Decides the draws; 0 by default.")],
        **_OF_AN_OBJECTIVE,
    ),
    "diversity": _command(
        "diversity",
        "Audit a policy against its target and the votes, and a reward model against the votes.",
        **_OF_AN_OBJECTIVE,
    ),
}
