"""Flags for careless and biased labellers, and the reasons to hold one back."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nashduel.labellers import _traits as traits
from nashduel.labellers._consistency import chance_of_taste
from nashduel.labellers._groups import Fit
from nashduel.labellers._mixture import EVERYONE
from nashduel.labellers._traits import LENGTH, RANDOM_SKILL, SIDE, SKILL, Trait
from nashduel.labellers._votes import Call, Votes, jit_call

FALSE_DISCOVERY_RATE = 0.05
# Many sure flags would leave room under that rate for doubtful ones, so each has a bound too.
_MOST_DOUBT = np.array([[0.4], [0.1], [0.1]])
# To flag a minority is the worse mistake, so a smaller chance of that holds a flag back.
_MOST_TASTE = 0.1
# And less still once some suspect probably has a taste, since the rest may then share it.
_MOST_TASTE_IN_A_MINORITY = 0.02
# Where suspects share too few responses for a taste to show, its absence proves nothing. In nats.
_LEAST_EXPECTED_EVIDENCE = 0.85
# A bias may be a taste if this many share it, and they are attentive or this share of the crowd.
_CAMP_SHARE, _CAMP_SIZE = 0.15, 3
_LEAST_PADDING = 2**12


class Assessment(NamedTuple):
    """What the votes say of each of k labellers.

    Attributes:
        skill: 1 is typical of the attentive, 0 is chance, and −1 is the reverse of the crowd.
        side: The log-odds of picking the side shown first, on an even pair.
        length: The log-odds of picking a response twice as long, beyond the crowd's.
        flags: Shape (3, k). Who is random, who has a side bias, and who a length bias.
        spared: Shape (3, k). Who would have that flag, if a taste could not explain their votes.
    """

    skill: Trait
    side: Trait
    length: Trait
    flags: Any
    spared: Any


def assess(votes: Votes, fitted: Fit, call: Call = jit_call) -> Assessment:
    """Measure each labeller against rewards fitted without them, and flag the careless.

    At most 5% of the flags are expected to be false. A labeller with a flag for a bias
    does not also get the one for random votes.

    Args:
        votes: As NumPy arrays.
        fitted: Their fit.
        call: Runs each step.

    Returns:
        The traits with their intervals, and the flags.
    """
    crowd, fixed_sides = fitted.crowd, _has_fixed_sides(votes)
    voters = (crowd.fold != EVERYONE) & (
        np.bincount(votes.labeller, votes.weight, len(crowd.fold)) > 0
    )

    def profile(trait: int, points: Any, group: int = 0) -> Any:
        return call(traits.profile, votes, crowd, np.int32(trait), np.int32(group), points)

    def bias(trait: int, covariate: Any, centre: Any) -> Trait:
        if not covariate.any():
            return Trait._make(np.full((len(Trait._fields), len(voters)), np.nan))
        scale = traits.bias_scale(trait)
        found: Trait = call(
            traits.posterior, profile(trait, scale.points + centre), scale, crowd.fold
        )
        return found

    def skill_in(units: Any) -> Trait:
        """A labeller has the skill of whichever group they follow. Each group has its own unit."""
        scale, mixed = traits.skill_scale(fitted.groups), -np.inf
        for group, unit in enumerate(units):
            own = profile(SKILL, scale.points * unit, group)
            mixed = np.logaddexp(mixed, np.log(crowd.shares[group]) + own)
        found: Trait = call(traits.posterior, mixed, scale, crowd.fold)
        return found

    # A few weak members flatten a group's fit, so its median member sets the unit.
    rough = skill_in(np.ones(fitted.groups))
    members = (crowd.membership[: fitted.groups] > 0.5) & voters & (rough.value > RANDOM_SKILL)
    skill = skill_in([np.median(rough.value[x]) if x.any() else 1.0 for x in members])
    side = bias(SIDE, votes.side, crowd.typical[SIDE] * fixed_sides)
    length = bias(LENGTH, votes.length, crowd.typical[LENGTH])

    doubt = 1 - np.stack([skill.faulty, side.faulty, length.faulty])
    suspect = doubt < _MOST_DOUBT
    suspect[SKILL] &= ~suspect[1:].any(axis=0)
    spared = np.zeros_like(suspect)
    spared[SIDE] = fixed_sides & _in_a_camp(side, skill, voters)
    spared[LENGTH] = _in_a_camp(length, skill, voters)
    if (suspect[SKILL] & voters).any():
        taste, could_show = _chance_of_taste(votes, fitted, suspect[SKILL] & voters, call)
        spared[SKILL] = taste > (_MOST_TASTE_IN_A_MINORITY if taste.max() > 0.5 else _MOST_TASTE)
        if np.count_nonzero(suspect[SKILL] & voters) >= _CAMP_SIZE:
            spared[SKILL] |= could_show < _LEAST_EXPECTED_EVIDENCE
    spared &= suspect & voters

    flags = discoveries(np.where(suspect & voters & ~spared, doubt, np.nan))
    flags |= suspect & ~voters & (doubt < FALSE_DISCOVERY_RATE)
    return Assessment(skill, side, length, flags, spared)


def discoveries(doubt: Any) -> Any:
    """The largest set whose mean probability of being false is within the rate. NaN is never in it.

    >>> discoveries(np.array([0.0, 0.12, 0.01, 0.15, np.nan])).tolist()
    [True, True, True, False, False]
    """
    ordered = np.sort(doubt[np.isfinite(doubt)])
    within = ordered.cumsum() <= FALSE_DISCOVERY_RATE * np.arange(1, len(ordered) + 1)
    return doubt < ordered[~within].min(initial=np.inf)


def _has_fixed_sides(votes: Votes) -> bool:
    """Whether most responses were only ever shown on one side, so that a side may be a model."""
    a, b = (x[(votes.side * votes.weight) > 0] for x in (votes.a, votes.b))
    moves = np.isin(a, b, kind="table") | np.isin(b, a, kind="table")
    return bool(2 * moves.sum() < len(moves))


def _in_a_camp(bias: Trait, skill: Trait, voters: Any) -> Any:
    """Who leans the same way as many others do, or as a few who also attend to the content."""
    found, measured = np.zeros(len(voters), bool), np.isfinite(bias.value[voters]).sum()
    for leaning in voters & (bias.value > 0), voters & (bias.value < 0):
        if bias.faulty[leaning].sum().round() >= max(_CAMP_SIZE, _CAMP_SHARE * measured):
            found |= leaning
        elif np.sum(leaning & (bias.faulty > 0.5) & (skill.faulty < 0.1)) >= _CAMP_SIZE:
            found |= leaning & (skill.faulty < 0.9)
    return found


def _chance_of_taste(votes: Votes, fitted: Fit, suspect: Any, call: Call) -> Any:
    rows = (suspect[votes.labeller] & (votes.weight > 0)).nonzero()[0]
    size = _LEAST_PADDING
    while size < len(rows):
        size *= 4
    theirs = Votes._make(np.pad(x[rows], (0, size - len(rows))) for x in votes)
    keys = np.stack([theirs.a, theirs.b]) + theirs.labeller * np.int64(len(fitted.crowd.rewards))
    cells = np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
    return call(chance_of_taste, theirs, cells, fitted.crowd, suspect)
