"""The odds that two texts give the same answer, from their words and, if given, their embeddings.

Most pairs go to a logistic regression on how many words the two share, and how many each has
alone. It was fitted to NoveltyBench's labelled pairs (arXiv 2504.05228), by the script
`benchmarks/classes.py`. Very short texts, where one word is the whole answer, follow a rule.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nashduel_service.data.tally import Grid
from nashduel_service.operations.diversity.ngrams import WEIGHTINGS, Shared
from nashduel_service.ragged import Flags, Floats

# For each weighting but the negations, the weights of its four features; then the intercept.
WEIGHTS = np.array([
     0.747,  2.233,  2.592, -0.798,
    -1.373,  0.548, -1.621, -1.545,
     0.036, -0.598,  0.044, -0.740,
     0.624,  0.868,  0.350, -0.101,
     0.123, -2.087, -2.033, -0.714,
     1.611,
])  # fmt: skip
# The same, fitted to the pairs in lowercase. Without capitals, names are like any other words.
CASELESS_WEIGHTS = np.array([
     0.921,  3.010,  3.056, -0.807,
    -1.089, -0.537, -1.900, -2.419,
    -0.399,  0.216, -0.013, -0.149,
     0.567,  1.072,  0.177,  0.477,
     0.045, -2.409, -2.143, -1.104,
     1.655,
])  # fmt: skip
# Of the log-odds by words, of the embeddings' log-distance, and the intercept.
ENCODER_WEIGHTS = np.array([0.97, -0.238, -0.435])

CERTAIN = 30.0
"""The log-odds of texts with the same words."""
_SHORT_WORDS, _BY_RULE, _BY_MENTION = 5, 4.0, 1.0
_LEAST_DISTANCE = 0.02


class PairsOfTexts:
    """Every ordered pair of each prompt's texts, as flat matrices."""

    def __init__(self, shared: Shared, grid: Grid) -> None:
        self._shared, self._grid = shared, grid

    def log_odds(self, distances: Floats | None = None) -> Floats:
        """`distances` are 1 less the cosine of the embeddings, over that of unrelated texts."""
        odds, caseless = (
            np.full(len(self._grid.mirror), x[-1]) for x in (WEIGHTS, CASELESS_WEIGHTS)
        )
        for index, feature in enumerate(self.features()):
            odds += WEIGHTS[index] * feature
            caseless += CASELESS_WEIGHTS[index] * feature
        odds = np.where(self.have_case(), odds, caseless)
        if distances is not None:
            by_words, by_distance, intercept = ENCODER_WEIGHTS
            odds = by_words * odds + by_distance * log_distances(distances) + intercept
        return self.with_rules(odds)

    def features(self) -> Iterator[NDArray[Any]]:
        for weighting in WEIGHTINGS[:-1]:
            total, covered = self._counts(weighting)
            own, others = self._both(total - covered)
            common = np.add(*self._both(covered))
            yield np.log1p(common / 2)
            yield np.log1p(np.minimum(own, others))
            yield np.log1p(np.maximum(own, others))
            yield 2 * (own + others) / (own + others + common + 1)

    def have_case(self) -> Flags:
        return np.asarray(np.logical_or(*self._both(self._shared.has_case[self._grid.column])))

    def with_rules(self, odds: Floats) -> Floats:
        """Two short texts match if one has all the other's uncommon words, and both or neither
        is negated. If neither has an uncommon word, as with "A" and "D", all words count.
        """
        uncommon, _ = self._counts("uncommon")
        has_none = np.maximum(*self._both(uncommon)) == 0
        within = np.where(has_none, self._is_within("words"), self._is_within("uncommon"))
        negated, _ = self._counts("negations")
        agree = np.logical_or(*self._both(within)) & np.equal(*self._both(negated > 0))
        odds = np.where(self._are_short(), np.where(agree, _BY_RULE, -_BY_RULE), odds)

        similarity = self._shared.similarity
        squares = np.multiply(*self._both(self._of_row(similarity)))
        return np.where(similarity**2 >= squares * (1 - 1e-9), CERTAIN, odds)

    def with_mentions(self, odds: Floats) -> Floats:
        """`odds`, where a short row such as "tea" also matches a long column that has its words."""
        (uncommon, _), (negations, _) = self._counts("uncommon"), self._counts("negations")
        named = self._is_within("uncommon") & (uncommon <= _SHORT_WORDS) & (negations == 0)
        return np.where(named & ~self._are_short(), _BY_MENTION, odds)

    def _are_short(self) -> Flags:
        uncommon, _ = self._counts("uncommon")
        return np.asarray(np.maximum(*self._both(uncommon)) <= _SHORT_WORDS)

    def _is_within(self, weighting: str) -> Flags:
        """Whether the row has such words, and the column has them all."""
        total, covered = self._counts(weighting)
        return np.asarray((covered == total) & (total > 0))

    def _counts(self, weighting: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """The weight of the row's words, and of those that the column has too."""
        covered = self._shared.covered[:, WEIGHTINGS.index(weighting)]
        return self._of_row(covered), covered

    def _of_row(self, matrices: NDArray[Any]) -> NDArray[Any]:
        return matrices[self._grid.diagonal].repeat(self._grid.rows.lengths)

    def _both(self, matrices: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        return matrices, matrices[self._grid.mirror]


def log_distances(distances: Floats) -> Floats:
    return np.log(np.maximum(distances, 0) + _LEAST_DISTANCE)
