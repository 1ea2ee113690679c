"""Reads the docstring below each field of a class, which Python itself does not keep.

Pydantic can do that too, but only as each class is defined, which would add a tenth of a second to
every run. Here the source is read when help or the OpenAPI document is asked for.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from typing import Any


def attribute_docstrings(cls: type) -> dict[str, str]:
    """By field, with those of the base classes."""
    found: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("nashduel_service."):
            found |= _docstrings_in(base.__module__).get(base.__name__, {})
    return found


def add_descriptions(schema: dict[str, Any], model: type) -> None:
    """A model's `json_schema_extra`, which makes each field's docstring its description."""
    for name, text in attribute_docstrings(model).items():
        if name in schema["properties"]:
            schema["properties"][name].setdefault("description", text)


@cache
def _docstrings_in(module: str) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        for statement, following in pairwise(node.body if isinstance(node, ast.ClassDef) else ()):
            match node, statement, following:
                case ast.ClassDef(cls), ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(text)):
                    found.setdefault(cls, {})[name] = " ".join(str(text).split())
    return found
