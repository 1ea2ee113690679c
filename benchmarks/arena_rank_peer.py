"""Time arena-rank on a Parquet file of votes, and print the result as JSON.

It pins an older JAX, so `leaderboard.py` runs this file in an environment of its own.
"""

import json
import sys
import time

import jax
import pandas as pd
from arena_rank.models.bradley_terry import BradleyTerry, fit_single_bootstrap_sample
from arena_rank.utils.data_utils import PairDataset


def timed(function, runs):
    """The result of `function`, and its best time once it is compiled."""
    times = []
    for _ in range(1 + runs):
        start = time.perf_counter()
        result = jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return result, min(times[1:])


def main(path):
    frame = pd.read_parquet(path)

    def leaderboard():
        votes = PairDataset.from_pandas(frame)
        model = BradleyTerry(len(votes.competitors))
        return votes, model, model.compute_ratings_and_cis(votes)

    def resample():
        # One round of its bootstrap. The whole forks workers, which is unsafe once JAX has run.
        total = votes.counts.sum()
        counts = jax.random.multinomial(jax.random.key(0), total, votes.counts / total)
        return fit_single_bootstrap_sample(counts, model, votes)

    (votes, model, table), seconds = timed(leaderboard, 2)
    answer = {
        "names": table["competitors"],
        "ratings": table["ratings"].tolist(),
        "variances": table["variances"].tolist(),
        "seconds": seconds,
        "resample_seconds": timed(resample, 1)[1],
    }
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])
