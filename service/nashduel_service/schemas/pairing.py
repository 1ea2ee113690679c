"""Which pairs a pairwise judge is asked under a budget. The service and the trainers share it."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice
from math import ceil

Pair = tuple[int, int]


def ordered_pairs(
    members: int, opponents: int = 0, calls_per_response: float | None = None
) -> list[Pair]:
    """The pairs to judge, each as the response that is shown first and the one shown second.

    They link all responses, and show each first and second equally often, so that a position bias
    can be told from quality. No pair gets its second order before every pair has one.

    Args:
        members: The number of distinct responses in the group, which are numbered from 0.
        opponents: The number of opponents, which are numbered after the members. If there are any,
            each pair has one member and one opponent.
        calls_per_response: The budget, as a multiple of all these responses. None gives every pair
            in both orders.

    Returns:
        No more pairs than the budget, with no repeats.

    >>> ordered_pairs(4, calls_per_response=1)
    [(0, 1), (1, 2), (2, 3), (3, 0)]
    """
    responses = members + opponents
    rounds = min(calls_per_response or responses, responses)
    pairs = _across(members, opponents) if opponents else _within(members, ceil(rounds))
    return list(islice(pairs, int(rounds * responses)))


def _within(n: int, rounds: int) -> Iterator[Pair]:
    """In each round, every response meets the one that is a fixed number of places ahead.

    The offsets grow geometrically, so that a short chain of pairs links any two responses.
    """
    unused, offsets = list(range(1, (n + 1) // 2)), []
    for turn in range(min(rounds, len(unused))):
        nearest = bisect_left(unused, round(n ** (turn / rounds)))
        offsets.append(unused.pop(min(nearest, len(unused) - 1)))
    opposite = [n // 2] * (n % 2 == 0)
    for offset in [*offsets, *opposite, *(n - offset for offset in offsets)]:
        yield from ((first, (first + offset) % n) for first in range(n))


def _across(members: int, opponents: int) -> Iterator[Pair]:
    """In each round, every response of the larger side meets its next rival, in the other order."""
    few, many = sorted((range(members), range(members, members + opponents)), key=len)
    for repeat in (0, 1):
        for turn in range(len(few)):
            for place, response in enumerate(many):
                rival = few[(place + turn) % len(few)]
                swapped = (repeat + turn + place // len(few)) % 2
                yield (rival, response) if swapped else (response, rival)
