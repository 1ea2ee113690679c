"""The script that one would write without nashduel: `python files_peer.py IN OUT PROMPTS`.

It is given every advantage: it trusts its input to be sorted and complete, counts all wins in one
NumPy call, and finds only the Smith set, the Nash policy and the rewards. It solves the first
PROMPTS prompts, and prints the seconds that took, by the clock and of CPU.
"""

import sys
import time

import polars as pl

import peers

LABELLERS, RESPONSES = 5, 8


def analyze(wins):
    p = 0.5 + (wins - wins.T) / (2 * LABELLERS)
    return peers.smith_set_scipy(p), peers.nash_highspy(p), peers.rewards_evalica(wins)


if __name__ == "__main__":
    source, destination, count = sys.argv[1:]
    rows = pl.read_parquet(source, columns=["prompt", "rank"])
    ranks = rows["rank"].to_numpy().reshape(-1, LABELLERS, RESPONSES)
    wins = (ranks[..., :, None] < ranks[..., None, :]).sum(axis=1, dtype=float)
    start = time.process_time(), time.perf_counter()
    solved = list(map(analyze, wins[: int(count)]))
    print(time.perf_counter() - start[1], time.process_time() - start[0])
    names = "smith_set", "policy", "rewards"
    columns = {name: [x[i].tolist() for x in solved] for i, name in enumerate(names)}
    ids = rows["prompt"].gather_every(LABELLERS * RESPONSES).head(len(solved))
    pl.DataFrame({"id": ids, **columns}).write_parquet(destination)
