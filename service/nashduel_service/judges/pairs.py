"""Which pairs of a prompt's distinct responses a judge compares."""

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.data.vectors import vector
from nashduel_service.ragged import Flags, Ints


class Sides:
    """Each response's original, and which originals are in the group and among its rivals.

    The rivals are the prompt's `opponents` or, without any, the group itself.
    """

    def __init__(self, batch: Batch) -> None:
        self._responses = responses = batch.responses.runs
        self.original: Ints = vector(batch, "original")
        opponents = vector(batch, "opponents")
        alone = (responses.count(opponents) == 0)[responses.owner]
        self.group, self.rivals = self._originals(~opponents), self._originals(opponents | alone)

    def count(self) -> tuple[Ints, Ints]:
        """Each prompt's distinct responses, and its pairs, without listing them."""
        sides = self.group, self.rivals, self.group & self.rivals
        group, rivals, both = map(self._responses.count, sides)
        return group + rivals - both, group * rivals - both * (both + 1) // 2

    def _originals(self, chosen: Flags) -> Flags:
        found = np.zeros(len(chosen), bool)
        found[(self._responses.starts[self._responses.owner] + self.original)[chosen]] = True
        return found


def choose_pairs(group: Flags, rivals: Flags, most: int | None) -> Ints:
    """Pairs in rounds, each of which meets every response, so that any first few are spread evenly.

    Without opponents the first round is a ring, so n − 1 pairs connect n responses.
    """
    few, many = sorted((group.nonzero()[0], rivals.nonzero()[0]), key=len)
    # A pair comes at most twice, and a response meets itself at most once.
    listed = min(len(few) * len(many), 2 * (most or len(group) ** 2) + len(few))
    turn, place = np.divmod(np.arange(listed), len(many))
    pairs = np.sort(np.array([many[place], few[(place + turn) % max(len(few), 1)]]).T)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    firsts = np.unique(pairs[:, 0] * len(group) + pairs[:, 1], return_index=True)[1]
    chosen: Ints = pairs[np.sort(firsts)[:most]]
    return chosen
