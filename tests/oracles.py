"""Slow, plain solvers that share no code and no method with the kernels."""

import decimal
import itertools
from decimal import Decimal
from fractions import Fraction

import numpy as np
from scipy import optimize, special
from scipy.sparse import csgraph

PRECISE = decimal.Context(prec=80, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)


def precise_nash(p, log_reference, tau=0.0):
    """Follow π ∝ μ exp(Aπ/τ) down to τ, or to 1e-24 for 0, in 80-digit arithmetic.

    A margin within rounding of a simple fraction is taken to be that fraction.
    """
    with decimal.localcontext(PRECISE):
        margins = np.vectorize(_exact, otypes=[object])(p - 0.5)
        margins = (margins - margins.T) / 2
        reference = np.array([Decimal(float(x)) for x in log_reference])
        logits, goal = reference - max(reference), Decimal(tau or 1e-24)
        level, shrink = max(Decimal(10), goal), Decimal(2)
        logits = _newton(margins / level, reference, logits)
        while level > goal:
            lower = max(level / shrink, goal)
            solved = _newton(margins / lower, reference, logits)
            if solved is None:
                shrink = shrink.sqrt()
            else:
                logits, level, shrink = solved, lower, min(shrink**2, Decimal(16))
        return _softmax(logits).astype(float)


def _exact(margin):
    simple = Fraction(margin).limit_denominator(1000)
    value = simple if abs(simple - Fraction(margin)) < 1e-15 else Fraction(margin)
    return Decimal(value.numerator) / value.denominator


def _softmax(logits):
    weights = np.array([x.exp() if x > -1000 else Decimal(0) for x in logits - max(logits)])
    return weights / weights.sum()


def _newton(scaled, reference, logits):
    n = len(logits)
    for _ in range(12):
        policy = _softmax(logits)
        payoff = scaled @ policy
        jacobian = np.eye(n, dtype=int) - (scaled - payoff[:, None]) * policy
        step = _gauss(jacobian, reference + payoff - logits)
        logits = logits + step
        if max(abs(step - step @ policy)) < 1e-12:
            return logits
    return None


def _gauss(matrix, rhs):
    system = np.column_stack([matrix, rhs])
    for k in range(len(rhs)):
        best = k + np.argmax(abs(system[k:, k]))
        system[[k, best]] = system[[best, k]]
        row = system[k] / system[k, k]
        system = system - np.outer(system[:, k], row)
        system[k] = row
    return system[:, -1]


def essential_responses(p):
    """Those that some equilibrium plays: an LP that pushes each unnormalised weight up to 1."""
    n = len(p)
    margins = (p - 0.5) / (np.abs(p - 0.5).max() or 1)
    limits = np.block([[margins, np.zeros((n, n))], [-np.eye(n), np.eye(n)]])
    solution = optimize.linprog(
        np.repeat([0, -1], n), limits, np.zeros(2 * n), bounds=[(0, None)] * n + [(0, 1)] * n
    )
    return solution.x[n:] > 0.5


def optimality_error(p, log_reference, policy):
    """How far an equilibrium with the largest support is from the KKT conditions of least KL."""
    margins, played = p - 0.5, policy > 0
    margins = margins / (np.abs(margins).max() or 1)
    tight = ~played & (margins @ policy > -1e-7)
    either = np.column_stack([margins[played][:, played], np.ones(played.sum())])
    columns = np.column_stack([either, -either, margins[played][:, tight]])
    columns = np.where(np.abs(columns) < 1e-12, 0, columns)
    weight = np.sqrt(policy[played])
    gradient = np.log(policy[played]) - log_reference[played]
    fitted = optimize.linprog(
        np.append(np.zeros(columns.shape[1]), 1),
        np.block(
            [[sign * weight[:, None] * columns, -np.ones((len(weight), 1))] for sign in (1, -1)]
        ),
        np.concatenate([weight * gradient, -weight * gradient]),
    )
    return fitted.fun


def components(wins):
    return csgraph.connected_components(wins > 0, connection="strong")[1]


def bradley_terry(wins):
    """Centred rewards of a strongly connected prompt, as a root of the score equations."""

    def score(free):
        rewards = np.append(free, 0)
        expected = (wins + wins.T) * special.expit(rewards[:, None] - rewards[None])
        return (wins - expected).sum(axis=1)[:-1]

    free = optimize.root(score, np.zeros(len(wins) - 1), tol=1e-14).x if len(wins) > 1 else []
    return np.append(free, 0) - np.append(free, 0).mean()


def misspecification(wins):
    votes, labels, total = wins + wins.T, components(wins), 0.0
    for label in set(labels):
        block = np.ix_(labels == label, labels == label)
        rewards = bradley_terry(wins[block])
        expected = votes[block] * special.expit(rewards[:, None] - rewards[None])
        total += special.rel_entr(wins[block], expected).sum()
    return total / votes[votes > 0].mean() if votes.any() else 0.0


def cyclic_share(wins):
    rows, columns = np.nonzero(np.triu(wins + wins.T, 1))
    votes = (wins + wins.T)[rows, columns]
    margins = (wins[rows, columns] / votes - 0.5) * np.sqrt(votes)
    design = (np.eye(len(wins))[rows] - np.eye(len(wins))[columns]) * np.sqrt(votes)[:, None]
    if not margins.any():
        return 0.0
    residual = margins - design @ np.linalg.lstsq(design, margins)[0]
    return residual @ residual / (margins @ margins)


def tiers(beats):
    """Responses share a tier when each reaches the other by steps that are not defeats."""
    reach = np.isfinite(csgraph.shortest_path((~beats.T).astype(float), method="D"))
    return np.unique(-reach.sum(axis=1), return_inverse=True)[1]


def girth(beats):
    """The length of a shortest cycle, or 0."""
    distance = csgraph.shortest_path(beats.astype(float), method="D")
    return int(np.nan_to_num(np.where(beats.T, distance + 1, np.inf).min(), posinf=0))


def cyclic_triples(beats):
    return sum(
        (beats[i, j] & beats[j, k] & beats[k, i]) | (beats[j, i] & beats[k, j] & beats[i, k])
        for i, j, k in itertools.combinations(range(len(beats)), 3)
    )
