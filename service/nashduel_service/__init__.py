"""Preference data with names: files, frames, the command line and REST.

Importing this package loads neither JAX nor FastAPI.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nashduel_service.errors import InputError

if TYPE_CHECKING:
    from nashduel_service.operations.answer import Answer

__all__ = ["InputError", "analyze"]


def analyze(
    data: object,
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str = "utf-8",
    **options: Any,
) -> Answer:
    """Each prompt's tournament, Nash policy, Bradley–Terry fit, matching target and diversity.

    `data` is a path, a Polars or pandas frame, or an Arrow table. `columns` names the column of
    any role, and `options` are those of `POST /v1/analyze`. The answer has `.results`, a Polars
    frame with one row a prompt, `.summary`, and `.to_json()`. Bad input raises `InputError`.
    """
    from nashduel_service.library import run_on
    from nashduel_service.operations.analyze import ANALYZE

    return run_on(ANALYZE, data, columns or {}, encoding, options)[0]
