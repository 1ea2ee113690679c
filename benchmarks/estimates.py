"""Print how well targets predict held-out votes, and how well their uncertainty is calibrated.

`make bench-estimates` runs it. The argument `held-out`, `calibration` or `cycles` selects a table.
"""

import sys
from functools import partial
from pathlib import Path

import choix
import jax
import numpy as np
import polars as pl
from scipy.special import expit, softmax

import few_votes
import nashduel as nd
from nashduel_service import targets

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
RIDGES = (0.1, 0.2, 0.35, 0.5, 0.75, 1.0)
ESTIMATES = ({"estimate": "observed"}, {}, {"learn_prior": True})


def without_one_ranking(marks, rng):
    """The rows to train on, their votes, and the votes of one ranking of each prompt."""
    rankings = marks.select("prompt", "ranking_id").unique(maintain_order=True)
    rankings = rankings[rng.permutation(len(rankings))].filter(pl.len().over("prompt") > 1)
    held = pl.col("ranking_id").is_in(
        rankings.unique("prompt", keep="first")["ranking_id"].implode()
    )
    return marks.filter(~held), as_votes(marks.filter(~held)), as_votes(marks.filter(held))


def as_votes(marks):
    pairs = marks.join(marks, on=["prompt", "ranking_id"])
    share = ((pl.col("rank_right") - pl.col("rank")).sign() + 1) / 2
    pairs = pairs.filter(pl.col("response") < pl.col("response_right"))
    return pairs.select("prompt", a="response", b="response_right", share=share)


def thinned(rows, kept, rng):
    """The rows to train on, their votes, and all other votes."""
    chosen = rng.random(len(rows)) < kept
    share = pl.col("winner").replace_strict({"a": 1.0, "tie": 0.5, "b": 0.0})
    votes = rows.select("prompt", "a", "b", share=share)
    return rows.filter(chosen), votes.filter(chosen), votes.filter(~chosen)


def splits():
    rng, prompt = np.random.default_rng(0), partial(pl.Expr.cast, dtype=pl.String)
    wmt13 = pl.read_csv(DATA / "wmt/wmt13-fr-en-rankings.csv.gz")
    wmt13 = wmt13.select(
        "ranking_id", "rank", prompt=prompt(pl.col("prompt_id")), response="system"
    )
    yield "WMT13, less one ranking a prompt", without_one_ranking(wmt13, rng)

    pairs = pl.read_csv(DATA / "wmt/wmt15-fin-eng.csv.gz", infer_schema=False).rename(str.strip)
    sides = (
        pairs.select(
            ranking_id=pl.col("rankingID").str.strip_chars(),
            rank=pl.col(f"system{side}rank").cast(int),
            prompt="segmentId",
            response=f"system{side}Id",
        )
        for side in "12"
    )
    wmt15 = pl.concat(sides).unique(maintain_order=True)
    yield "WMT15, less one ranking a prompt", without_one_ranking(wmt15, rng)

    llmfao = pl.read_csv(DATA / "llmfao/crowd-comparisons.csv", infer_schema=False)
    winner = pl.col("winner").replace({"left": "a", "right": "b"})
    llmfao = llmfao.select("prompt", winner, a="left", b="right")
    arguments = pl.read_csv(DATA / "arguments/votes.csv.gz").drop("worker")
    for name, rows in {"llmfao": llmfao, "UKPConvArg1": arguments}.items():
        for kept in (0.03, 0.1, 0.3):
            yield f"{name}, {kept:.0%} of the votes", thinned(rows, kept, rng)


def log_loss(weights, votes):
    """Over the votes between responses that the training votes name."""
    for side in "ab":
        named = weights.select("prompt", **{side: "response", f"weight_{side}": "weight"})
        votes = votes.join(named, on=["prompt", side])
    p = (pl.col("weight_a") / (pl.col("weight_a") + pl.col("weight_b"))).fill_nan(0.5)
    p, share = p.clip(1e-6, 1 - 1e-6), pl.col("share")
    return -votes.select(share * p.log() + (1 - share) * (1 - p).log()).to_series().mean()


def ridge(votes, alpha):
    """choix has no ties, so a vote counts twice, and a tie once each way."""
    rows = []
    for (prompt,), own in votes.group_by("prompt"):
        names, sides = np.unique(own.select("a", "b").to_numpy(), return_inverse=True)
        sides, halves = sides.reshape(-1, 2), (2 * own["share"]).cast(int).to_numpy()
        wins = np.concatenate([sides.repeat(halves, 0), sides[:, ::-1].repeat(2 - halves, 0)])
        rewards = choix.opt_pairwise(len(names), wins.tolist(), alpha=2 * alpha, method="BFGS")
        rows += [(prompt, *row) for row in zip(names, softmax(rewards), strict=True)]
    return pl.DataFrame(rows, ["prompt", "response", "weight"], orient="row")


def held_out():
    print("| Data | Observed | Tuned ridge | Default | Learnt prior |\n| --- |" + " ---: |" * 4)
    for name, (rows, train, test) in splits():
        losses = [log_loss(targets(rows, **options).table, test) for options in ESTIMATES]
        losses.insert(1, min(log_loss(ridge(train, alpha), test) for alpha in RIDGES))
        print(f"| {name} |", *(f"{loss:.3f} |" for loss in losses), flush=True)


def calibration():
    jax.config.update("jax_enable_x64", True)
    print(
        "| True spread | Votes | Coverage | Favourite's chance less the truth | Calibration error |"
    )
    print("| ---: | --- | ---: | ---: | ---: |")
    designs = {
        "1, 3 or 10 a pair": (few_votes.votes, (1, 3, 10)),
        "1, 2 or 5 rankings": (few_votes.rankings, (1, 2, 5)),
    }
    for spread in (1.0, 0.5, 2.0):
        for name, (design, counts) in designs.items():
            found = [
                few_votes.calibration(design(np.random.default_rng(n), 20_000, n, count, spread))
                for n in (2, 4, 8, 16)
                for count in counts
            ]
            coverage, stated, actual, error = 100 * np.array(found).T
            gap = stated - actual
            print(
                f"| {spread:g} | {name} | {coverage.min():.1f} to {coverage.max():.1f}% "
                f"| {gap.min():+.1f} to {gap.max():+.1f} | {error.max():.1f} |",
                flush=True,
            )


def cycles(prompts=5000):
    """Nash targets of three responses that cycle 80/20, and of three that a reward model fits."""
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    ring, rewards = np.roll(np.eye(3), 1, axis=1), rng.normal(size=(prompts, 3, 1))
    truths = {
        "a cycle": np.broadcast_to(0.5 + 0.3 * (ring - ring.T), (prompts, 3, 3)),
        "a reward model": expit(rewards - rewards.mT),
    }
    print(
        "| Truth | Votes a pair | One response: default, observed | True exploitability: the same |"
    )
    print("| --- | ---: | ---: | ---: |")
    for name, truth in truths.items():
        for votes in (3, 5, 12, 30):
            upper = np.triu(rng.binomial(votes, truth), 1)
            wins = (upper + np.tril(votes - upper.mT, -1)).astype(float)
            estimates = nd.posterior(wins, uncertainty=False), nd.preferences(wins)
            policies = [np.asarray(nd.nash(x.p).policy) for x in estimates]
            pure = (f"{(x.max(axis=1) > 0.999).mean():.0%}" for x in policies)
            gains = (np.einsum("bij,bj->bi", truth - 0.5, x).max(axis=1).mean() for x in policies)
            exploitable = ", ".join(f"{gain:.2f}" for gain in gains)
            print(f"| {name} | {votes} | {', '.join(pure)} | {exploitable} |", flush=True)


if __name__ == "__main__":
    tables = {"held-out": held_out, "calibration": calibration, "cycles": cycles}
    for table in sys.argv[1:] or tables:
        tables[table]()
