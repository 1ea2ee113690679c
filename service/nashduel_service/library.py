"""Operations on files and frames, for Python and the command line."""

import os
from collections.abc import Mapping
from typing import Any

from nashduel_service.data.files.sources import Source, open_source
from nashduel_service.errors import InputError
from nashduel_service.operations.answer import Answer
from nashduel_service.operations.operation import Operation


def run_on(
    operation: Operation[Any],
    data: object,
    columns: Mapping[str, str],
    encoding: str,
    options: Mapping[str, Any],
) -> tuple[Answer, Source]:
    """`options` override those of a saved request."""
    operation.options.parse(options)
    try:
        source = open_source(data, columns, encoding)
        parsed = operation.options.parse({**source.options, **options})
        prompts = source.read(parsed.on_error == "report")
    except InputError as error:
        name = os.fspath(data) if isinstance(data, str | os.PathLike) else None
        raise InputError(error.fault, name) from None
    return operation.run(prompts, parsed), source
