"""Two million votes, beside arena-rank and evalica: `python benchmarks/leaderboard.py`.

Every side starts from a frame of names. Ours also finds the lottery and tests the misfit, and its
bootstrap is timed whole; a peer's is one resample and refit, times their number.
"""

import resource
import time
from math import log
from pathlib import Path
from tempfile import TemporaryDirectory

import evalica
import numpy as np
import polars as pl

import nashduel_service
from harness import HEADER, Row, ask_peer, fastest
from nashduel_service.engine.engine import shared_engine

PEER = "arena-rank==0.1.1"
VOTES, MODELS, RESAMPLES, GOAL = 2_000_000, 250, 1000, 30
OUTCOMES = {"model_a": evalica.Winner.X, "tie": evalica.Winner.Draw, "model_b": evalica.Winner.Y}


def arena(votes, models):
    """Every pair is as likely to meet, which leaves the fewest rows to merge."""
    random = np.random.default_rng(0)
    rewards, a = random.normal(0, 0.6, models), random.integers(models, size=votes)
    b = (a + random.integers(1, models, votes)) % models
    p, lot = 1 / (1 + np.exp(rewards[b] - rewards[a])), random.random(votes)
    ties = 0.3 * np.minimum(p, 1 - p)
    names = pl.Series([f"vendor-{i % 17}/model-{i:04}-instruct" for i in range(models)])
    winner = pl.Series(list(OUTCOMES))[np.add(lot > p - ties, lot > p + ties, dtype=int)]
    return pl.DataFrame({"model_a": names[a], "model_b": names[b], "winner": winner})


def leaderboard():
    with TemporaryDirectory() as folder:
        path = Path(folder) / "votes.parquet"
        arena(VOTES, MODELS).write_parquet(path)
        frame = pl.read_parquet(path)
        board, seconds, compile_time, memory = _ours(frame)
        resampled, *bootstrap = _ours(frame, intervals="bootstrap", resamples=RESAMPLES)
        peer = ask_peer(PEER, "arena_rank_peer.py", path)
    scores, evalica_time, evalica_resample_time = _evalica(frame.to_pandas())

    ours = board.results.sort("name")
    assert ours["name"].to_list() == peer["names"]
    centred = np.array(peer["ratings"]) - np.mean(peer["ratings"]) + 1000
    np.testing.assert_allclose(ours["rating"], centred, atol=0.05)
    # Its ridge narrows its errors by about 1%.
    np.testing.assert_allclose(ours["stderr"] * 400 / log(10), np.sqrt(peer["variances"]), 0.03)
    np.testing.assert_allclose(ours["reward"], np.log(scores) - np.log(scores).mean(), atol=1e-3)
    np.testing.assert_allclose(resampled.results.sort("name")["stderr"], ours["stderr"], 0.12)

    work = f"{VOTES:,} votes on {MODELS} models"
    peers = {"arena-rank": peer["seconds"], "evalica, no intervals": evalica_time}
    for name, peer_time in peers.items():
        yield Row(f"Leaderboard, {work}", name, peer_time, seconds, GOAL, compile_time, memory)
    peers = {"arena-rank": peer["resample_seconds"], "evalica": evalica_resample_time}
    name = min(peers, key=peers.get)
    time_, compile_time, memory = bootstrap
    work = f"{RESAMPLES:,} bootstrap fits, {work}"
    yield Row(work, name, RESAMPLES * peers[name], time_, GOAL, compile_time, memory)


def _ours(frame, **options):
    """The leaderboard, its time, its compile time, and the peak memory of this process."""
    before = shared_engine().programs.compilation_seconds
    nashduel_service.leaderboard(frame, **options)
    shared_engine().wait_for_optimised()
    board, seconds = fastest(lambda: nashduel_service.leaderboard(frame, **options), 2)
    assert board.fit.converged
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return board, seconds, shared_engine().programs.compilation_seconds - before, memory


def _evalica(frame):
    def fit(votes):
        winners = votes["winner"].map(OUTCOMES).tolist()
        return evalica.bradley_terry(votes["model_a"], votes["model_b"], winners).scores

    scores, seconds = fastest(lambda: fit(frame))
    start = time.perf_counter()
    fit(frame.sample(frac=1, replace=True, random_state=0))
    return scores.sort_index().to_numpy(), seconds, time.perf_counter() - start


SUITES = [leaderboard]

if __name__ == "__main__":
    print(HEADER)
    for row in leaderboard():
        print(row, flush=True)
