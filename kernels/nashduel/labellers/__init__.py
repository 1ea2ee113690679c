"""Who voted: agreement, each labeller's skill and biases, groups of taste, and flags.

The functions take NumPy arrays of a whole data set, and run on the host as a series of short
kernels.

Ten labellers vote on 100 pairs. Three of them want the opposite of the rest, and one tosses a coin:

>>> import numpy as np
>>> labeller, pair = np.divmod(np.arange(1000), 100)
>>> coin = np.random.default_rng(0).random(1000) < 0.5
>>> share = np.where(labeller == 9, coin, (pair % 2 == 0) ^ (labeller >= 6)).astype(float)
>>> ones, part = np.ones(1000), (pair + labeller) % 5
>>> votes = Votes(2 * pair, 2 * pair + 1, labeller, share, ones, ones, 0 * ones, part)
>>> fitted = fit(votes, responses=200, counted=np.ones(10, bool))
>>> fitted.groups, assess(votes, fitted).flags.any(axis=0).nonzero()[0].tolist()
(2, [9])
"""

from nashduel.labellers._agreement import (
    Agreement,
    Comparison,
    Interval,
    Opinions,
    agreement,
    compare,
)
from nashduel.labellers._flags import Assessment, assess
from nashduel.labellers._groups import Fit, fit, predict
from nashduel.labellers._mixture import Crowd
from nashduel.labellers._traits import Trait
from nashduel.labellers._votes import PARTS, Votes

__all__ = [
    "PARTS",
    "Agreement",
    "Assessment",
    "Comparison",
    "Crowd",
    "Fit",
    "Interval",
    "Opinions",
    "Trait",
    "Votes",
    "agreement",
    "assess",
    "compare",
    "fit",
    "predict",
]
