"""Batched, certified kernels for preference games: arrays in, named tuples of arrays out."""

from nashduel import diversity
from nashduel._bradley_terry.hodge import Hodge, hodge
from nashduel._bradley_terry.model import BradleyTerry, bradley_terry
from nashduel._nash.solver import Nash
from nashduel._nash.symmetric import exploitability, nash
from nashduel._preferences import Preferences, preferences
from nashduel._tournament import Tournament, shortest_cycle, tournament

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
    "nash",
    "preferences",
    "shortest_cycle",
    "tournament",
]
