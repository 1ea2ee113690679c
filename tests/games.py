"""Seeded random preference games, of the kinds that break solvers."""

import numpy as np

import nashduel as nd


def wins_from_ranks(ranks):
    """`ranks` is (..., labellers, n): lower is better, equal is a tie, NaN is unranked."""
    ahead = (ranks[..., :, None] < ranks[..., None, :]).sum(axis=-3)
    level = (ranks[..., :, None] == ranks[..., None, :]).sum(axis=-3)
    return (ahead + level / 2) * (1 - np.eye(ranks.shape[-1]))


def wins_from_rankings(*rankings):
    """Each ranking is a string of letters, best first."""
    names = sorted(set("".join(rankings)))
    ranks = [[order.index(x) if x in order else np.nan for x in names] for order in rankings]
    return wins_from_ranks(np.array(ranks, float))


def from_margins(upper):
    """The preference matrix whose margins above the diagonal are those of `upper`."""
    upper = np.triu(upper, 1)
    return 0.5 + upper - np.swapaxes(upper, -1, -2)


def random_rankings(rng, count, n, labellers):
    return wins_from_ranks(rng.random((count, labellers, n)))


def sparse_votes(rng, count, n):
    """A few partial rankings with ties: gaps, unanimous pairs and several components."""
    ranks = rng.integers(0, 5, (count, 6, n)).astype(float)
    ranks[rng.random(ranks.shape) > rng.uniform(0.1, 0.6, (count, 1, 1))] = np.nan
    return wins_from_ranks(ranks)


def _panel(rng, count, n, sizes):
    labellers = rng.choice(sizes, (count, 1, 1))
    ranks = rng.random((count, max(sizes), n))
    ranks = np.where(np.arange(max(sizes))[:, None] < labellers, ranks, np.nan)
    return np.where(np.eye(n), 0.5, wins_from_ranks(ranks) / labellers)


def odd_panel(rng, count, n):
    return _panel(rng, count, n, [1, 3, 5, 7, 9])


def even_panel(rng, count, n):
    return _panel(rng, count, n, [2, 4, 6, 8])


def clones(rng, count, n):
    original = rng.integers(0, rng.integers(1, n + 1, (count, 1)), (count, n))
    p = _panel(rng, count, n, [3, 4, 5])
    return p[np.arange(count)[:, None, None], original[:, :, None], original[:, None, :]]


def gaps(rng, count, n):
    return np.asarray(nd.preferences(sparse_votes(rng, count, n)).p)


def dense(rng, count, n):
    return from_margins(rng.uniform(-0.5, 0.5, (count, n, n)))


def signs(rng, count, n):
    """One vote or a tie on each pair."""
    decided = rng.random((count, n, n)) < rng.random((count, 1, 1))
    return from_margins(rng.choice([-0.5, 0.5], (count, n, n)) * decided)


def tiny_margins(rng, count, n):
    scale = 10.0 ** -rng.integers(3, 9, (count, 1, 1))
    return 0.5 + (_panel(rng, count, n, [3, 4, 5, 6]) - 0.5) * scale


def broken_ties(rng, count, n):
    """Ordinary margins beside some near 1e-6, all exact in binary."""
    p = _panel(rng, count, n, [2, 4, 8])
    nudges = rng.integers(-2, 3, p.shape) * 2.0**-20
    return from_margins(np.where(p == 0.5, nudges, p - 0.5))


def near_clones(rng, count, n):
    """Clones that differ by about 1e-6, as a judge would score near-duplicate texts."""
    return from_margins(0.9 * (clones(rng, count, n) - 0.5) + rng.normal(0, 1e-6, (count, n, n)))


FAMILIES = [
    odd_panel,
    even_panel,
    clones,
    gaps,
    dense,
    signs,
    tiny_margins,
    broken_ties,
    near_clones,
]


def references(rng, count, n):
    """Log-weights: half uniform, the rest from mildly to wildly uneven."""
    return rng.normal(size=(count, n)) * rng.choice([0, 0, 0, 1, 10, 400], (count, 1))


def masks(rng, count, n, fewest=1):
    """Between `fewest` and n real responses, in any places."""
    places = rng.permuted(np.tile(np.arange(n), (count, 1)), axis=1)
    return places < rng.integers(fewest, n + 1, (count, 1))
