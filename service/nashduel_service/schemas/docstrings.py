"""Turns the fields of options and results into help, so that each is described once."""

from collections.abc import Mapping
from textwrap import fill
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from nashduel_service.schemas.attributes import attribute_docstrings
from nashduel_service.schemas.estimates import PseudoVoteOptions
from nashduel_service.schemas.options import Options


def choices(annotation: Any) -> tuple[str, ...]:
    """The strings that a `Literal` allows, also inside a union."""
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return tuple(choice for member in get_args(annotation) for choice in choices(member))


def describe_option(field: FieldInfo) -> str:
    """Its description, with its choices and its default."""
    sentences = [field.description or ""]
    named = choices(field.annotation)
    if not all(f"`{choice}`" in sentences[0] for choice in named):
        sentences.append(f"Choices: {', '.join(named)}.")
    if field.is_required():
        sentences.append("Required.")
    elif field.default is not None and field.default is not False and not field.default_factory:
        sentences.append(f"Default: {field.default}.")
    return " ".join(sentences).strip()


def own_options_first(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """The fields, with those that most operations share at the end."""
    shared = Options.model_fields, PseudoVoteOptions.model_fields
    return dict(sorted(model.model_fields.items(), key=lambda x: [x[0] in each for each in shared]))


def describe_options(model: type[BaseModel]) -> dict[str, str]:
    return {name: describe_option(field) for name, field in model.model_fields.items()}


def describe_result(model: type[BaseModel]) -> dict[str, str]:
    """Each field's description, and the fields of any block that it holds."""
    described, docstrings = {}, attribute_docstrings(model)
    for name, field in model.model_fields.items():
        inner = ", ".join(dict.fromkeys(_inner_fields(field.annotation)))
        text = field.description or docstrings.get(name, "")
        described[name] = f"{text} {f'Has {inner}.' if inner else ''}".strip()
    return described | {
        name: x.description or "" for name, x in model.model_computed_fields.items()
    }


def section(title: str, entries: Mapping[str, str]) -> str:
    """A docstring's section, such as Args, to append to the text before it."""
    lines = (
        fill(
            f"{name}: {' '.join(text.split())}".removesuffix(": "),
            width=92,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
        )
        for name, text in entries.items()
    )
    return "\n".join([f"\n\n{title}:", *lines]) if entries else ""


def _inner_fields(annotation: Any) -> list[str]:
    if hasattr(annotation, "model_fields"):
        return [*annotation.model_fields, *annotation.model_computed_fields]
    return [name for member in get_args(annotation) for name in _inner_fields(member)]
