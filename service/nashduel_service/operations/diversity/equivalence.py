"""The odds that two texts give the same answer, from their words and, if given, their embeddings.

Most pairs go to a logistic regression on how many words the two share, and how many each has
alone. It was fitted to NoveltyBench's labelled pairs (arXiv 2504.05228), by the script
`benchmarks/classes.py`. Where one word is the whole answer, rules decide.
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
     0.752,  2.236,  2.582, -0.801,
    -1.375,  0.548, -1.623, -1.540,
     0.032, -0.603,  0.050, -0.745,
     0.624,  0.876,  0.359, -0.104,
     0.122, -2.098, -2.025, -0.714,
     1.614,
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
ENCODER_WEIGHTS = np.array([0.97, -0.239, -0.436])

CERTAIN = 30.0
"""The log-odds of texts with the same words."""
_SHORT_WORDS, _SWAPPED_WORDS, _ONE_LINE, _BY_RULE = 5, 2, 40, 4.0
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
            own, others = self._alone(weighting)
            common = np.add(*self._both(self._counts(weighting)[1]))
            yield np.log1p(common / 2)
            yield np.log1p(np.minimum(own, others))
            yield np.log1p(np.maximum(own, others))
            yield 2 * (own + others) / (own + others + common + 1)

    def have_case(self) -> Flags:
        return np.asarray(np.logical_or(*self._both(self._shared.has_case[self._grid.column])))

    def with_rules(self, odds: Floats) -> Floats:
        """`odds`, overruled where a word or two is the whole answer."""
        odds = np.where(self._fill_one_template(), -_BY_RULE, odds)
        uncommon, _ = self._counts("uncommon")
        most = np.maximum(*self._both(uncommon))
        # Of two short texts, one must have all the other's uncommon words. Without any, all count.
        within = np.where(most == 0, self._is_within("words"), self._is_within("uncommon"))
        agree = np.logical_or(*self._both(within)) & ~self._one_is_negated()
        odds = np.where(most <= _SHORT_WORDS, np.where(agree, _BY_RULE, -_BY_RULE), odds)

        similarity = self._shared.similarity
        squares = np.multiply(*self._both(self._of_row(similarity)))
        return np.where(similarity**2 >= squares * (1 - 1e-9), CERTAIN, odds)

    def _fill_one_template(self) -> Flags:
        """Whether the two are alike but for a negation, or for a swapped name, number or word."""
        words, _ = self._counts("words")
        # A word of Japanese or Thai is several of these.
        most_swapped = np.where(self.have_case(), _SWAPPED_WORDS, 2 * _SWAPPED_WORDS)
        alike = np.maximum(*self._alone("words")) <= most_swapped
        swapped = np.minimum(*self._alone("uncommon")) > 0
        # In a long text, one other word in lowercase is more likely a synonym than an answer.
        matters = (np.add(*self._both(words)) <= 2 * _ONE_LINE) | (
            np.minimum(*self._alone("capitalised")) > 0
        )
        return np.asarray(alike & (swapped & matters | self._one_is_negated()))

    def _one_is_negated(self) -> Flags:
        return np.asarray(np.not_equal(*self._both(self._counts("negations")[0] > 0)))

    def _alone(self, weighting: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """The weight of the words that only the row has, and that only the column has."""
        return self._both(np.subtract(*self._counts(weighting)))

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
