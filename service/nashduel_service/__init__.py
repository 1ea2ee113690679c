"""Preference data with names: files, frames, the command line and REST.

Each function here takes a path or a frame, and computes in this process. `help()` on one lists its
options and results. `nashduel_service.client` calls a running service instead.

Importing this package loads neither JAX nor FastAPI.
"""

# ruff: noqa: F403, F405
from typing import TYPE_CHECKING

from nashduel_service.errors import InputError

__all__ = [
    "InputError",
    "analyze",
    "bradley_terry",
    "check_payoff",
    "diversity",
    "export",
    "inspect",
    "labellers",
    "leaderboard",
    "nash",
    "plan",
    "preferences",
    "rewards",
    "sample",
    "simulate",
    "targets",
    "tournaments",
    "train",
]

if TYPE_CHECKING:
    from nashduel_service.functions import *
else:
    # Every submodule's import runs this file, and most need none of the functions.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import nashduel_service.functions as functions

        return getattr(functions, name)

    def __dir__():
        return [*globals(), *__all__]
