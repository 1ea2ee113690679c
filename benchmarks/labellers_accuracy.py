"""How well `labellers` does: `PYTHONPATH=tests python benchmarks/labellers_accuracy.py [CROWDS]`.

It prints two tables: simulated crowds whose truth is known, and held-out votes of real ones.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy.optimize import minimize
from scipy.special import expit

import nashduel as nd
import nashduel_service
from crowds import BAD, Crowd
from nashduel_service.library import Input
from nashduel_service.operations.labellers.table import crowd_table

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
REAL = {"llmfao": "llmfao/crowd-comparisons.csv", "arguments": "arguments/votes.csv.gz"}
RIDGES = (0.25, 0.5, 1, 2, 4)
CROWDS = {
    "70/30, unrelated tastes": Crowd(),
    "70/30, opposed": Crowd(correlation=-1),
    "70/30, tastes correlated by 0.6": Crowd(correlation=0.6),
    "70/30, closer responses": Crowd(spread=1),
    "70/30, on 200 prompts": Crowd(prompts=200),
    "50/30/20": Crowd(groups=(0.5, 0.3, 0.2)),
    "95/5": Crowd(groups=(0.95, 0.05)),
    "90/10, on 2,000 prompts of 2": Crowd(groups=(0.9, 0.1), prompts=2000, responses=2),
    "One population": Crowd(groups=(1,)),
    "One population of 30, on 15 prompts": Crowd(groups=(1,), labellers=30, prompts=15),
    "70/30, labellers shuffled": Crowd(),
}


def simulated(name, crowd, count):
    right, crowds, shuffled = 0, [], "shuffled" in name
    for seed in range(count):
        votes, truth = crowd.draw(seed)
        if shuffled:
            votes = votes.with_columns(pl.col("labeller").shuffle(seed))
        answer = nashduel_service.labellers(votes)
        right += len(answer.groups) == (1 if shuffled else len(crowd.groups))
        crowds.append(answer.results.join(truth, "name"))
    rows, bad, flagged = pl.concat(crowds), pl.col("kind").is_in(BAD), pl.col("status") == "flagged"
    if shuffled:
        return f"| {name} | {right / count:.0%} | {rows.select(flagged.sum()).item()} flags |"
    placed = (pl.col("group").cast(pl.String) == pl.col("kind")).fill_null(False)
    shares = rows.select(
        placed=placed.filter(~bad).mean(),
        caught=flagged.filter(bad).mean(),
        false=(~bad).filter(flagged).mean(),
        minority=flagged.filter(~bad & (pl.col("kind") != "0")).mean(),
        skill=pl.col("true_skill").is_between("skill_lower", "skill_upper").mean(),
        side=pl.col("true_side").is_between("side_bias_lower", "side_bias_upper").mean(),
    ).row(0)
    cells = ("" if share is None else f"{share:.1%}" for share in shares)
    return f"| {name} | {right / count:.0%} | {' | '.join(cells)} |"


def bradley_terry(votes, responses, ridge):
    def loss(rewards):
        gap = rewards[votes.a] - rewards[votes.b]
        pull = votes.weight * (expit(gap) - votes.share)
        gradient = np.bincount(votes.a, pull, responses) - np.bincount(votes.b, pull, responses)
        value = votes.weight @ (np.logaddexp(0, gap) - votes.share * gap)
        return value + ridge * rewards @ rewards / 2, gradient + ridge * rewards

    rewards = minimize(loss, np.zeros(responses), jac=True, method="L-BFGS-B").x
    return expit(rewards[votes.a] - rewards[votes.b])


def held_out(name, path):
    """Five-fold cross-validation, with a tie as half a win. The ridge is the best in hindsight."""
    batch = Input(DATA / path, keeps_labellers=True).open().whole(False).batch
    table = crowd_table(batch, "skip")
    votes, responses = table.votes(seed=0), table.padded_responses
    folds = np.random.default_rng(0).integers(5, size=len(votes.weight))
    predicted = np.zeros((1 + len(RIDGES), len(folds)))
    for fold in range(5):
        train = votes._replace(weight=votes.weight * (folds != fold))
        ours = nd.labellers.predict(votes, nd.labellers.fit(train, responses, table.counted), train)
        plain = [bradley_terry(train, responses, ridge) for ridge in RIDGES]
        predicted += np.array([ours, *plain]) * (folds == fold)
    losses = -(votes.share * np.log(predicted) + (1 - votes.share) * np.log1p(-predicted))
    ours, *plain = np.average(losses, axis=1, weights=votes.weight)
    return f"| {name} | {min(plain):.4f} | {ours:.4f} |"


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 20
    print("| Crowd | Right number of groups | In the right group | Bad labellers flagged ", end="")
    print("| False flags | Minority flagged | Skill covered | Side bias covered |")
    for item in CROWDS.items():
        print(simulated(*item, count), flush=True)
    print("\n| Data | Bradley–Terry | With labellers |")
    for item in REAL.items():
        print(held_out(*item) if DATA.is_dir() else f"skipped: {DATA} is missing", flush=True)
