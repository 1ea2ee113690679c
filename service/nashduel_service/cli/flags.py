"""The flags that commands share, and those that are derived from the classes in `schemas/`.

Typer reads a command's flags from its signature. `with_flags` lets one parameter there stand for
all the fields of a class, so that no flag is declared a second time.
"""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import typer

from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.schemas.attributes import attribute_docstrings
from nashduel_service.schemas.docstrings import choices, describe_option, own_options_first
from nashduel_service.schemas.options import Parameters
from nashduel_service.schemas.settings import EncoderSettings, Flag, JudgeSettings

if TYPE_CHECKING:
    from nashduel_service.library import Input

Command = Callable[..., None]

File = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="Preferences in CSV, JSON, Parquet, Arrow, xlsx, .npy or PrefLib. Several files or a "
        "folder are one data set, and - is standard input.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the REST body and nothing else.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="Write results to .jsonl, .parquet or .csv.")
]
Report = Annotated[
    Path | None, typer.Option(help="Write a report that works offline.", metavar="OUT.html")
]
CacheDir = Annotated[
    Path | None,
    typer.Option(
        envvar="NASHDUEL_CACHE_DIR",
        help="Where compiled kernels are kept; by default the user's cache.",
    ),
]
# It has no variable: one that was set for the service would replace the votes of every file.
Model = Annotated[
    Path | None,
    typer.Option(
        help="A folder from `nashduel train`, which judges FILE's texts in place of its votes.",
        metavar="DIR",
        rich_help_panel="Judge",
    ),
]


@dataclass(frozen=True)
class Reading:
    """How to read FILE."""

    column: Annotated[
        list[str] | None,
        typer.Option(
            help="The column that plays a role. Repeat prompt=NAME for a prompt of several "
            "columns, winner=NAME for one column an annotator, and ignore=NAME for columns to "
            "leave out. A nested field is COLUMN.FIELD.",
            metavar="ROLE=NAME",
        ),
    ] = None
    outcome: Annotated[
        list[str] | None,
        typer.Option(
            help="What a value in the winner's column means. Repeat it for each.",
            metavar="VALUE=a|b|tie|skip",
        ),
    ] = None
    encoding: Annotated[str, typer.Option(help="The text encoding of the files.")] = "utf-8"

    def input(self, file: list[Path], progress: Callable[[str, float], None]) -> "Input":
        from nashduel_service.library import Input

        columns = roles("--column", self.column)
        return Input(file, columns, self.encoding, progress, outcomes=outcomes(self.outcome))


@dataclass(frozen=True)
class ResponseTable:
    """A second file, with a row for each response."""

    responses: Annotated[
        Path | None,
        typer.Option(
            help="A table with each prompt and response's reward, policy_logprob or "
            "reference_logprob."
        ),
    ] = None
    responses_column: Annotated[
        list[str] | None,
        typer.Option(help="The column of --responses that plays a role.", metavar="ROLE=NAME"),
    ] = None

    def input(self, encoding: str) -> "Input | None":
        from nashduel_service.library import Input

        if self.responses:
            columns = roles("--responses-column", self.responses_column)
            return Input(self.responses, columns, encoding)
        if self.responses_column:
            raise InputError("--responses-column needs --responses; for FILE itself, use --column")
        return None


def roles(flag: str, values: list[str] | None) -> dict[str, list[str]]:
    """The columns that repeated ROLE=NAME flags choose."""
    chosen: dict[str, list[str]] = {}
    for value in values or []:
        role, equals, name = value.partition("=")
        if not equals or (role in chosen and role not in ("prompt", "winner", "ignore")):
            raise InputError(f"{flag} {quote(value)}: write ROLE=NAME, once for a role")
        chosen.setdefault(role, []).append(name)
    return chosen


def outcomes(values: list[str] | None) -> dict[str, str]:
    """The meanings that repeated --outcome flags give."""
    chosen: dict[str, str] = {}
    for text in values or []:
        value, equals, outcome = text.rpartition("=")
        if not equals or chosen.setdefault(value, outcome) != outcome:
            raise InputError(f"--outcome {quote(text)}: write VALUE=a|b|tie|skip, once for a value")
    return chosen


class FlagGroup(NamedTuple):
    parameters: list[Parameter]
    build: Callable[[Mapping[str, Any]], Any]
    """Makes the command's argument from the values of the flags."""


NO_FLAGS = FlagGroup([], lambda _: None)


def with_flags(**groups: FlagGroup) -> Callable[[Command], Command]:
    """Replace each named parameter of a command with a group of flags.

    A parameter of type `Reading` or `ResponseTable` is replaced without being named.
    """

    def decorate(command: Command) -> Command:
        own = signature(command)
        for name, parameter in own.parameters.items():
            if parameter.annotation in (Reading, ResponseTable):
                groups[name] = _field_flags(parameter.annotation)

        @wraps(command)
        def run(**values: Any) -> None:
            values |= {name: group.build(values) for name, group in groups.items()}
            command(**{name: values[name] for name in own.parameters})

        expanded = [
            parameter.replace(kind=Parameter.KEYWORD_ONLY)
            for name, declared in own.parameters.items()
            for parameter in (groups[name].parameters if name in groups else [declared])
        ]
        run.__signature__ = own.replace(parameters=expanded)  # type: ignore[attr-defined]
        return run

    return decorate


def _field_flags(record: type) -> FlagGroup:
    """For a dataclass whose fields are declared as flags."""
    declared = signature(record).parameters
    return FlagGroup([*declared.values()], lambda values: record(*(values[x] for x in declared)))


def option_flags(
    model: type[Parameters], skip: Collection[str] = (), negatable: bool = False
) -> FlagGroup:
    """A flag for each option. The command gets a dictionary of those that the user gave.

    No flag has a default, so that a saved request's options apply. `model` checks the values.
    A switch has a --no form if it is on by default, or with `negatable`.
    """
    parameters, structured = [], []
    for name, field in own_options_first(model).items():
        if name in skip:
            continue
        kind, metavar = _scalar(field.annotation), None
        if kind is None:
            structured.append(name)
            kind, metavar = str, "NAME|JSON" if choices(field.annotation) else "JSON"
        elif choices(kind):
            metavar = "NAME"
        names = [f"--{name.replace('_', '-')}"] if field.default is False and not negatable else []
        option = typer.Option(*names, help=describe_option(field), metavar=metavar)
        parameters.append(_parameter(name, Annotated[kind | None, option], None))

    def build(values: Mapping[str, Any]) -> dict[str, Any]:
        given = {x.name: values[x.name] for x in parameters if values[x.name] is not None}
        return given | {name: _from_json(name, given[name]) for name in structured if name in given}

    return FlagGroup(parameters, build)


def setting_flags(
    settings: type,
    prefix: str = "",
    panel: str | None = None,
    variables: bool = True,
    **nested: FlagGroup,
) -> FlagGroup:
    """A flag and a variable for each field of a dataclass. The command gets an instance.

    `nested` has the flags of the fields that are settings themselves.
    """
    described = attribute_docstrings(settings)
    parameters, flags = [], {}
    for field in fields(settings):
        if (name := field.name) in nested:
            continue
        kind, flag = (
            get_args(field.type) if get_origin(field.type) is Annotated else (field.type, Flag())
        )
        flag_name = flag.name or prefix + name
        flags[name] = flag_name, flag.once
        option = typer.Option(
            envvar=f"NASHDUEL_{flag_name.upper()}" if variables else None,
            help=flag.help or described[name],
            min=flag.min,
            max=flag.max,
            rich_help_panel=panel,
        )
        kind = list[str] | None if flag.once else kind
        parameters.append(_parameter(flag_name, Annotated[kind, option], field.default))

    def build(values: Mapping[str, Any]) -> Any:
        chosen = {name: _value(values, *flag) for name, flag in flags.items()}
        return settings(**chosen, **{name: group.build(values) for name, group in nested.items()})

    return FlagGroup(parameters + [x for group in nested.values() for x in group.parameters], build)


def _parameter(name: str, annotation: Any, default: Any) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _scalar(annotation: Any) -> Any:
    """The type that Typer should parse, or None if a value may be a table."""
    if get_origin(annotation) in (Union, UnionType):
        only, *others = (member for member in get_args(annotation) if member is not NoneType)
        return None if others else _scalar(only)
    if get_origin(annotation) is Annotated:
        return _scalar(get_args(annotation)[0])
    is_scalar = annotation in (bool, int, float, str) or get_origin(annotation) is Literal
    return annotation if is_scalar else None


def _from_json(name: str, text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else text
    except (ValueError, RecursionError) as error:
        raise InputError(Fault(f"is not JSON: {error}", name)) from None


def _value(values: Mapping[str, Any], name: str, once: bool) -> Any:
    if not once:
        return values[name]
    first, *others = values[name] or [None]
    if others:
        raise InputError(f"give --{name.replace('_', '-')} once; there is one judge at a time")
    return first


ENCODER = setting_flags(EncoderSettings, "encoder_", "Encoder")
JUDGE = setting_flags(JudgeSettings, "judge_", "Judge", encoder=ENCODER)
# For a command that can do without a judge, which a service's variables must not give it.
OPTIONAL_JUDGE = setting_flags(JudgeSettings, "judge_", "Judge", False, encoder=ENCODER)
