"""Batched, certified kernels for preference games: arrays in, named tuples of arrays out."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from nashduel import (
    diversity,
    labellers,
    leaderboard,
    losses,
    mirror,
    misfit,
    payoffs,
    planning,
    rewards,
    sampling,
    simulate,
    targets,
)
from nashduel._bradley_terry.hodge import Hodge, hodge
from nashduel._bradley_terry.model import BradleyTerry, bradley_terry
from nashduel._core.game import TIE
from nashduel._core.layout import layout
from nashduel._nash.asymmetric import solve_game
from nashduel._nash.solver import Nash
from nashduel._nash.symmetric import exploitability, nash
from nashduel._posterior import Posterior, Uncertainty, posterior
from nashduel._preferences import Preferences, preferences
from nashduel._tournament import Tournament, reachable, shortest_cycle, tournament
from nashduel.mirror import mirror_descent

if TYPE_CHECKING:
    from nashduel import models as models
else:

    def __getattr__(name: str) -> ModuleType:
        """`models` needs Flax and Optax, so it loads on first use and is not in `__all__`."""
        if name == "models":
            return import_module("nashduel.models")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "TIE",
    "BradleyTerry",
    "Hodge",
    "Nash",
    "Posterior",
    "Preferences",
    "Tournament",
    "Uncertainty",
    "bradley_terry",
    "diversity",
    "exploitability",
    "hodge",
    "labellers",
    "layout",
    "leaderboard",
    "losses",
    "mirror",
    "mirror_descent",
    "misfit",
    "nash",
    "payoffs",
    "planning",
    "posterior",
    "preferences",
    "reachable",
    "rewards",
    "sampling",
    "shortest_cycle",
    "simulate",
    "solve_game",
    "targets",
    "tournament",
]
