"""Batched, certified kernels for preference games: arrays in, named tuples of arrays out."""

from nashduel import (
    diversity,
    leaderboard,
    losses,
    mirror,
    misfit,
    payoffs,
    rewards,
    sampling,
    simulate,
    targets,
)
from nashduel._bradley_terry.hodge import Hodge, hodge
from nashduel._bradley_terry.model import BradleyTerry, bradley_terry
from nashduel._nash.asymmetric import solve_game
from nashduel._nash.solver import Nash
from nashduel._nash.symmetric import exploitability, nash
from nashduel._preferences import Preferences, preferences
from nashduel._tournament import Tournament, shortest_cycle, tournament
from nashduel.mirror import mirror_descent

__all__ = [
    "BradleyTerry",
    "Hodge",
    "Nash",
    "Preferences",
    "Tournament",
    "bradley_terry",
    "diversity",
    "exploitability",
    "hodge",
    "leaderboard",
    "losses",
    "mirror",
    "mirror_descent",
    "misfit",
    "nash",
    "payoffs",
    "preferences",
    "rewards",
    "sampling",
    "shortest_cycle",
    "simulate",
    "solve_game",
    "targets",
    "tournament",
]
