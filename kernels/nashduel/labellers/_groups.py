"""Fits the mixture, adding groups for as long as held-out votes bear them out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nashduel.labellers._mixture import EVERYONE, FOLDS, Crowd, Phase, expected_shares, score, step
from nashduel.labellers._votes import PARTS, Call, Votes, jit_call

MAX_GROUPS = 6
_NO_PART = -1
_REWARDS, _EXPLORE, _ALL = (Phase(*np.array(x, bool)) for x in ([0, 0], [1, 0], [1, 1]))
_TOLERANCE = 0.01
# With more votes than this, a new group gets fewer steps in which to form.
_MANY_VOTES = 2**18
# Fewer votes than this are too few to test on one part, so more parts are held out in turn.
_FEW_VOTES = 2**14
# Another group must make the held-out votes 20 times as likely, and pass `Score.loyalty`.
_LEAST_GAIN, _LEAST_LOYALTY = np.log(20), 2.33
_LEAST_MEMBERS = 1.5


class Fit(NamedTuple):
    """The result of `fit`.

    Attributes:
        crowd: The parameters, whose first axis of groups may end in padding.
        groups: How many groups there are.
        log_losses: The mean log loss on held-out votes, for 1, 2, … groups, as far as was tried.
    """

    crowd: Crowd
    groups: int
    log_losses: list[float]


class _Trial(NamedTuple):
    """Fits with the same number of groups, one for each part that is held out."""

    crowds: Sequence[Crowd]
    log_likelihood: float
    votes: float
    loyalty: float


def fit(
    votes: Votes,
    responses: int,
    counted: Any,
    max_groups: int = MAX_GROUPS,
    seed: int = 0,
    call: Call = jit_call,
) -> Fit:
    """Fit groups of taste, and each labeller's skill and biases.

    Args:
        votes: As NumPy arrays.
        responses: How many there are, with any padding.
        counted: Shape (k,). Whose votes shape the rewards. The rest are only measured against them.
        max_groups: The most groups to try.
        seed: Of the groups' first members.
        call: Runs each step, which is one pass over the votes.

    Returns:
        The fit to all votes, with the number of groups that held-out votes support.
    """
    random = np.random.default_rng(seed)
    count = int(np.count_nonzero(votes.weight))
    parts = range(min(max(_FEW_VOTES // (count + 1), 1), PARTS))

    def run(crowd: Crowd, part: int, *schedule: tuple[Phase, int]) -> Crowd:
        for phase, steps in schedule:
            for _ in range(steps):
                crowd, change = call(step, votes, crowd, np.int32(part), phase)
                if change < _TOLERANCE:
                    break
        return crowd

    def tested(crowds: Sequence[Crowd], groups: int) -> _Trial:
        scores = [call(score, votes, crowds[part], np.int32(part)) for part in parts]
        others = ~np.eye(groups, dtype=bool)
        weakest = [x.loyalty[:groups, :groups][others].min(initial=np.inf) for x in scores]
        likelihood, held_out = np.sum([x[:2] for x in scores], axis=0)
        return _Trial(crowds, likelihood, held_out, sum(weakest) / len(parts) ** 0.5)

    def with_another(crowd: Crowd, part: int, groups: int, members: _Members) -> Crowd:
        seeded = _add_group(crowd, groups, members(crowd, random))
        explored = run(seeded, part, (_REWARDS, 1), (_EXPLORE, 10 if count > _MANY_VOTES else 20))
        shares: Any = np.append(explored.shares[:-1] * 0.9, 0.1)
        return run(explored._replace(shares=shares), part, (_ALL, 6 if count > _MANY_VOTES else 10))

    start = _one_group(votes, responses, counted)
    best, groups = tested([run(start, x, (_REWARDS, 1), (_ALL, 8)) for x in parts], 1), 1
    likelihoods = [best.log_likelihood]
    while groups < max_groups and np.count_nonzero(counted) >= 2 * (groups + 1):
        likelihoods.append(-np.inf)
        unexplained = np.count_nonzero(counted & (best.crowds[0].membership[-1] > 0.5))
        for members in [_unexplained] * bool(unexplained > 1) + [_worse_half]:
            crowds = [with_another(best.crowds[x], x, groups, members) for x in parts]
            trial = tested(crowds, groups + 1)
            likelihoods[-1] = max(likelihoods[-1], trial.log_likelihood)
            sizes = (crowds[0].membership[: groups + 1] * counted).sum(axis=1)
            gain = trial.log_likelihood - best.log_likelihood
            if (
                gain > _LEAST_GAIN
                and trial.loyalty > _LEAST_LOYALTY
                and min(sizes) > _LEAST_MEMBERS
            ):
                best, groups, likelihoods[-1] = trial, groups + 1, trial.log_likelihood
                break
        else:
            break
    losses = [float(-x / best.votes) for x in likelihoods] if best.votes else []
    return Fit(run(best.crowds[0], _NO_PART, (_ALL, 12)), groups, losses)


def predict(new: Votes, fitted: Fit, votes: Votes, call: Call = jit_call) -> Any:
    """The expected share of `a` in new votes by the same labellers, with a tie as one half.

    Args:
        new: The votes to predict. Their `share` is not read.
        fitted: The fit to `votes`.
        votes: These give each labeller's rate of ties.
        call: Runs the kernel.

    Returns:
        Shape (v,).
    """
    return call(expected_shares, new, fitted.crowd, votes)


def _one_group(votes: Votes, responses: int, counted: Any) -> Crowd:
    """It is padded to two groups, so that both fits share their compiled programs."""
    k = len(counted)
    # Deal the busiest labellers first, so that the folds have about as many votes.
    order = np.argsort(-np.bincount(votes.labeller, votes.weight, k) * counted, kind="stable")
    shares, typical = np.array([0.9, 0, 0.1]), np.array([1.0, 0, 0])
    start: list[Any] = [
        np.zeros((responses, 2, FOLDS + 1), np.float32),
        np.eye(2),
        np.tile(shares[:, None], k),
        np.tile(typical[:, None, None], (3, k)),
        np.ones((3, k)),
        shares,
        typical,
        np.where(counted, order.argsort() % FOLDS, EVERYONE).astype(np.int32),
    ]
    return Crowd(*start)


_Members = Callable[[Crowd, np.random.Generator], Any]


def _unexplained(crowd: Crowd, _: np.random.Generator) -> Any:
    """A minority whose taste is far from every group's has so far passed for careless."""
    return crowd.membership[-1]


def _worse_half(crowd: Crowd, random: np.random.Generator) -> Any:
    """A minority that shares much of a group's taste has so far passed for less skilled."""
    skill = (crowd.membership * crowd.traits[0])[:-1].sum(axis=0)
    skill = skill + random.normal(0, 0.05, len(skill))
    return skill < np.median(skill[crowd.fold != EVERYONE])


def _add_group(crowd: Crowd, groups: int, members: Any) -> Crowd:
    """The start of a fit with one more group. For now nobody is careless, so it cannot die out."""
    kept = crowd.membership[:groups] * (1 - members)
    traits: Any = crowd.traits[:, [*range(groups), -1, -1]]
    traits[0, groups] = 1
    start: dict[str, Any] = {
        "rewards": np.pad(crowd.rewards[:, :groups], ((0, 0), (0, 1), (0, 0))),
        "stacking": np.eye(groups + 1),
        "membership": np.vstack([kept, members, np.zeros(len(members))]),
        "traits": traits,
        "shares": np.append(np.full(groups + 1, 1 / (groups + 1)), 0),
    }
    return crowd._replace(**start)
