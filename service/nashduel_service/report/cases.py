"""A badly fitted prompt, cut down to a size that does not grow with the prompt."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from nashduel_service.ragged import Floats, Ints
from nashduel_service.report.heat_map import MOST_SHOWN, HeatMap, heat_map
from nashduel_service.report.text import LONGEST_TEXT, readable


@dataclass(frozen=True)
class Case:
    """A response is an index into `names`, which holds those shown, by falling reward."""

    index: int
    id: str | None
    size: int
    votes: float
    misspecification: float
    cyclic_triples: int
    names: list[str]
    duels: HeatMap
    shares: Mapping[str, list[float]]
    winner: int | None
    no_winner_reason: str | None
    favourite_differs: bool
    cycle: list[int]
    """As much of a shortest cycle as is shown."""
    cycle_length: int

    @property
    def arrows(self) -> list[tuple[int, int]]:
        """The pairs of the cycle that are shown, each with its winner first."""
        back = self.cycle[:1] if len(self.cycle) == self.cycle_length else []
        return list(pairwise(self.cycle + back))


def excerpt(
    index: int, result: Mapping[str, Any], wins: Floats, shares: Mapping[str, Floats]
) -> Case:
    """`result` is a prompt's analysis, and `shares` has each policy's."""
    names, tournament, fit = result["responses"], result["tournament"], result["bradley_terry"]
    rewards = np.array(fit["rewards"], float)
    cycle = [names.index(name) for name in tournament["cycle"] or ()]
    has_winner = tournament["condorcet_winner"] is not None
    winner = [names.index(tournament["condorcet_winner"])] if has_winner else []
    drawn = cycle[: MOST_SHOWN - 2]
    shown = _choose([int(rewards.argmax()), *winner, *drawn], rewards, shares)
    place = shown.tolist().index
    return Case(
        index=index,
        id=result["id"] and readable(result["id"], LONGEST_TEXT),
        size=len(names),
        votes=float(wins.sum()),
        misspecification=fit["misspecification"],
        cyclic_triples=tournament["cyclic_triples"],
        names=[readable(names[response], LONGEST_TEXT) for response in shown],
        duels=heat_map(wins[np.ix_(shown, shown)]),
        shares={name: policy[shown].tolist() for name, policy in shares.items()},
        winner=place(winner[0]) if has_winner else None,
        no_winner_reason=tournament["no_winner_reason"],
        favourite_differs=result["favourite_differs"],
        cycle=list(map(place, drawn)),
        cycle_length=len(cycle),
    )


def _choose(needed: list[int], rewards: Floats, shares: Mapping[str, Floats]) -> Ints:
    """The needed responses, and then those that any policy plays most."""
    claim = np.fmax.reduce(list(shares.values()))
    claim[needed] = np.inf
    shown: Ints = np.sort((-claim).argsort(kind="stable")[:MOST_SHOWN])
    return shown[(-rewards[shown]).argsort(kind="stable")]
