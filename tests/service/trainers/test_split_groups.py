"""Groups dealt out over processes, with threads in their place."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from threading import Barrier

import pytest

from nashduel_service.integrations.groups.rollouts import Rollout
from nashduel_service.integrations.trl.processes import score_across


def across(ranks, groups, size, score):
    """Each rank's future. A row's text is its place in the whole batch."""
    rows = [Rollout("same", str(place), 1) for place in range(groups * size)]
    share, slots, barrier = len(rows) // ranks, [None] * ranks, Barrier(ranks, timeout=30)

    def run(rank):
        def gather(values):
            slots[rank] = values
            barrier.wait()
            joined = list(chain.from_iterable(slots))
            barrier.wait()
            return joined

        return score_across(rows[rank * share :][:share], size, score, rank, gather)

    with ThreadPoolExecutor(ranks) as threads:
        return [threads.submit(run, rank) for rank in range(ranks)]


@pytest.mark.parametrize(("ranks", "groups", "size"), [(2, 3, 4), (4, 1, 8), (3, 2, 3), (4, 3, 4)])
def test_each_group_is_scored_once_and_whole_and_each_rank_gets_its_own_rows(ranks, groups, size):
    scored = []

    def score(mine):
        places = [[int(row.text) for row in group] for group in mine]
        scored.extend(places)
        return list(chain.from_iterable(places))

    rewards = [future.result() for future in across(ranks, groups, size, score)]
    assert list(chain.from_iterable(rewards)) == list(range(groups * size))
    assert {len(share) for share in rewards} == {groups * size // ranks}
    assert sorted(scored) == [list(range(g * size, (g + 1) * size)) for g in range(groups)]


def test_one_ranks_error_is_raised_by_all():
    def score(mine):
        if mine:
            raise ConnectionError("down")
        return []

    assert [str(future.exception()) for future in across(4, 1, 8, score)] == ["down"] * 4
