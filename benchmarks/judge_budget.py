"""Print how close a budget of judge calls comes to the win rates of all pairs in both orders.

`make bench-judges` runs it. Each entry is a group's correlation with those win rates, averaged
over groups. A method that gives a whole group one reward scores 0.
"""

from pathlib import Path

import jax
import numpy as np
import polars as pl
from scipy.special import expit, logit

import nashduel as nd
from nashduel_service.schemas.pairing import ordered_pairs

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
GROUPS = 960
SHARE = pl.col("winner").replace_strict({"a": 1.0, "tie": 0.5, "b": 0.0})

# From the true preferences to the chance that the response shown first is chosen.
JUDGES = {
    "adds 0.8 to the first's logit": lambda p, rng: expit(logit(p) + 0.8),
    "picks the first blindly in 30%": lambda p, rng: 0.3 + 0.7 * p,
    "is biased on close pairs": lambda p, rng: expit(logit(p) + 6 * p * (1 - p)),
    "is overconfident and biased": lambda p, rng: expit(4 * logit(p) + 2),
    "adds 0.8, and noise of 0.25": lambda p, rng: expit(logit(p) + rng.normal(0.8, 0.25, p.shape)),
    "adds 0.8, and noise of 0.5": lambda p, rng: expit(logit(p) + rng.normal(0.8, 0.5, p.shape)),
}


def matrices(rows, by):
    """For each group of rows, the votes for `a` over `b` and their number, as shown."""
    for _, group in rows.group_by(by, maintain_order=True):
        names, sides = np.unique(group.select("a", "b").to_numpy().T, return_inverse=True)
        won, votes = np.zeros((2, len(names), len(names)))
        np.add.at(won, tuple(sides), group.select(SHARE).to_series().to_numpy())
        np.add.at(votes, tuple(sides), 1)
        yield won, votes


def true_preferences(topics, n, rng):
    """Groups of one topic's arguments. No topic has 64, so such a group repeats some."""
    groups = []
    for number in range(GROUPS if n < 64 else GROUPS // 4):
        won, votes = topics[number % len(topics)]
        chosen = np.resize(rng.permutation(len(won)), n)[rng.permutation(n)]
        p = (won + (votes - won).T + 0.5) / (votes + votes.T + 1)
        groups.append(p[np.ix_(chosen, chosen)])
    return np.array(groups)


def fair(verdicts):
    return (verdicts + 1 - verdicts.mT) / 2


def all_pairs(verdicts):
    return fair(verdicts).mean(axis=2)


def budget(verdicts, calls):
    n = verdicts.shape[1]
    asked = np.zeros((n, n), bool)
    asked[tuple(np.array(ordered_pairs(n, 0, calls / n)).T)] = True
    return all_pairs(np.asarray(nd.rewards.complete(np.where(asked, verdicts, np.nan), asked)))


def ring(verdicts, calls):
    """The mean against a response's nearest neighbours on a ring, in both orders."""
    n = verdicts.shape[1]
    ahead = np.subtract.outer(np.arange(n), np.arange(n)) % n
    near = (ahead > 0) & (np.minimum(ahead, n - ahead) <= calls // (2 * n))
    return fair(verdicts).mean(axis=2, where=near)


def knockout(verdicts):
    """ArenaRL's: seeds from a match against one anchor, then single elimination, in both orders.

    The reward is the rank: by the round that a response reached, and then by its mean verdict.
    """
    n, ranks = verdicts.shape[1], []
    bracket = [0]
    while len(bracket) < n:
        bracket = [x for seed in bracket for x in (seed, 2 * len(bracket) - 1 - seed)]
    for p in fair(verdicts):
        scores = [[p[0, 1:].mean()], *([x] for x in p[1:, 0])]
        seeded = np.argsort([-own[0] for own in scores], kind="stable")
        left, reached = [seeded[seed] if seed < n else None for seed in bracket], np.zeros(n)
        while len(left) > 1:
            matches, left = zip(left[::2], left[1::2], strict=True), []
            for a, b in matches:
                if b is not None:
                    scores[a].append(p[a, b])
                    scores[b].append(p[b, a])
                left.append(a if b is None or p[a, b] >= 0.5 else b)
            reached[left] += 1
        ranks.append(np.lexsort([list(map(np.mean, scores)), reached]).argsort())
    return np.array(ranks, float)


def correlation(rewards, wanted):
    rewards, wanted = (x - x.mean(axis=1, keepdims=True) for x in (rewards, wanted))
    norms = [np.linalg.norm(x, axis=1) for x in (rewards, wanted)]
    found = (rewards * wanted).sum(axis=1) / np.maximum(norms[0] * norms[1], 1e-9)
    return found[norms[1] > 1e-9].mean()


def header(n):
    calls = 2 * n, 4 * n - 4, 4 * n
    methods = "ring", "budget", "knockout", "budget", "ring", "budget"
    named = (f"{method}, {calls[place // 2]}" for place, method in enumerate(methods))
    return f"\n| n = {n}; the judge | {' | '.join(named)} |\n| --- |{' ---: |' * 6}"


def row(name, verdicts, wanted):
    n = verdicts.shape[1]
    found = [ring(verdicts, 2 * n), budget(verdicts, 2 * n), knockout(verdicts)]
    found += [budget(verdicts, 4 * n - 4), ring(verdicts, 4 * n), budget(verdicts, 4 * n)]
    return f"| {name} | {' | '.join(f'{correlation(x, wanted):.3f}' for x in found)} |"


def simulated(rng):
    topics = list(matrices(pl.read_csv(DATA / "arguments/votes.csv.gz"), "prompt"))
    for n in (16, 8, 64):
        print(header(n))
        truth = true_preferences(topics, n, rng)
        chances = {name: judge(truth, rng) for name, judge in JUDGES.items()}
        for p in chances.values():
            p[:, range(n), range(n)] = 0.5
        for name, p in chances.items():
            print(row(name, p, all_pairs(p)))
        for name, p in chances.items():
            print(row(f"letters; {name}", (rng.random(p.shape) < p).astype(float), all_pairs(p)))


def real(rng):
    print(header(5))
    rows = pl.read_csv(DATA / "judges/five-judges.csv.gz")
    for (name,), own in rows.group_by("judge", maintain_order=True):
        given = [np.where(votes, won, 0.5) for won, votes in matrices(own, "prompt")]
        orders = ((p, rng.permutation(len(p))) for p in given * (GROUPS // len(given)))
        verdicts = np.array([p[np.ix_(order, order)] for p, order in orders])
        print(row(name, verdicts, all_pairs(verdicts)))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    simulated(np.random.default_rng(0))
    real(np.random.default_rng(0))
