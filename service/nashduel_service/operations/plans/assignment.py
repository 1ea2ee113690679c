"""Which side of each planned pair is shown first, and who is asked."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from nashduel_service.ragged import Flags, Ints, Segments


def swap_sides(
    a: Ints, b: Ints, repeats: Segments, names: Sequence[Hashable], rng: np.random.Generator
) -> Flags:
    """Which votes show `b` first. Each pair, and each response, is balanced to within one vote.

    Args:
        a: One response of each distinct pair, numbered over all prompts.
        b: The other.
        repeats: The votes on each pair.
        names: Each response's name, under which it is also balanced across prompts.
        rng: Breaks ties.
    """
    # A pair's votes alternate, so only one with an odd number of them leaves a side ahead.
    starts_swapped = rng.random(len(a)) < 0.5
    odd = rng.permutation(np.flatnonzero(repeats.lengths % 2))
    edges: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for pair, x, y in zip(odd.tolist(), a[odd].tolist(), b[odd].tolist(), strict=True):
        edges[x][y] = edges[y][x] = pair
    # Those pairs are the edges of a graph, which is cut into trails, each directed from one end.
    # Along a trail, every response but the two ends is first as often as it is second. Trails from
    # responses of odd degree come first, so that none is an end twice.
    ahead, tie_breaks = Counter[Hashable](), iter((rng.random(len(odd)) - 0.5).tolist())
    for parity in (1, 0):
        for start, onward in edges.items():
            while onward and len(onward) % 2 == parity:
                trail, end = [], start
                while edges[end]:
                    following, pair = edges[end].popitem()
                    del edges[following][end]
                    trail.append((pair, end))
                    end = following
                backwards = ahead[names[start]] + next(tie_breaks) > ahead[names[end]]
                ahead[names[start]] += -1 if backwards else 1
                ahead[names[end]] += 1 if backwards else -1
                for pair, first in trail:
                    starts_swapped[pair] = (first != a[pair]) != backwards
    return np.asarray(starts_swapped[repeats.owner] ^ (repeats.place % 2 == 1))


def assign_people(repeats: Segments, people: int, excluded: Sequence[Collection[int]]) -> Ints:
    """A person for each vote: whoever has waited longest, and has not had that pair.

    Args:
        repeats: The votes on each distinct pair.
        people: How many there are. Each pair must have enough who are not excluded.
        excluded: For each pair, those who have voted on it.
    """
    queue, asked = deque(range(people)), list[int]()
    for count, voted in zip(repeats.lengths.tolist(), excluded, strict=True):
        taken, passed = list[int](), list[int]()
        while len(taken) < count:
            person = queue.popleft()
            (passed if person in voted else taken).append(person)
        queue.extendleft(reversed(passed))
        queue.extend(taken)
        asked += taken
    return np.array(asked, np.int64)
