"""Solve a million random games, and check a sample independently: `make sweep`."""

import sys
from typing import NamedTuple

import jax
import numpy as np

import games
import nashduel as nd
import oracles

# For each padded size: the games in a call, and the calls for each family.
PLAN = {8: (4000, 20), 16: (2000, 12), 32: (1000, 6), 64: (250, 4), 128: (100, 2)}
# A linear program's tolerances cannot resolve these.
MIXED_SCALES = (games.broken_ties, games.near_clones)


class Findings(NamedTuple):
    games: int
    uncertified: int
    checked: int
    disagreed: int


def run(family, n, count, rng, sample, solver=nd.nash):
    """Three quarters of the games have τ = 0, and the rest a τ from 1e-6 to 10."""
    p, log_reference = family(rng, count, n), games.references(rng, count, n)
    mask = games.masks(rng, count, n, fewest=1 if n <= 8 else n // 2 + 1)
    tau = np.where(np.arange(count) < count * 0.75, 0, 10 ** rng.uniform(-6, 1, count))
    log_reference[:sample] = np.clip(log_reference[:sample], -3, 3)
    result = nd.Nash(*map(np.asarray, solver(p, log_reference, tau, mask)))

    gain = np.where(mask, np.einsum("bij,bj->bi", p - 0.5, result.policy), -np.inf).max(axis=1)
    certified = result.converged & (result.exploitability <= 1e-9) & ((tau > 0) | (gain <= 1e-9))
    sample = min(sample, 0 if n > 32 else 24 // n) if family in MIXED_SCALES else sample
    agreed = [
        agrees(family, p[i][np.ix_(keep, keep)], log_reference[i, keep], result.policy[i, keep])
        for i, keep in enumerate(mask[:sample])
    ]
    return Findings(count, int((~certified).sum()), len(agreed), agreed.count(False))


def agrees(family, p, log_reference, policy):
    if family in MIXED_SCALES:
        return bool(np.abs(oracles.precise_nash(p, log_reference) - policy).max() <= 1e-6)
    if family is games.tiny_margins:
        # Restore the simple fractions that the margins were, before rounding beside ½.
        magnitude = 10 ** np.ceil(np.log10(np.abs(p - 0.5).max() or 1))
        p = 0.5 + np.round((p - 0.5) / magnitude * 60) / 120
    return bool(
        (oracles.essential_responses(p) == (policy > 0)).all()
        and oracles.optimality_error(p, log_reference, policy) <= 1e-6
    )


def main():
    jax.config.update("jax_enable_x64", True)
    rng, total = np.random.default_rng(2027), np.zeros(4, int)
    print("size family", *Findings._fields)
    for n, (count, calls) in PLAN.items():
        for family in games.FAMILIES:
            findings = np.sum([run(family, n, count, rng, sample=10) for _ in range(calls)], axis=0)
            total += findings
            print(n, family.__name__, *findings, flush=True)
    total = Findings(*total.tolist())
    print(total)
    return total.uncertified + total.disagreed > 0


if __name__ == "__main__":
    sys.exit(main())
