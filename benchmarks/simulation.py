"""The chance of a Condorcet winner, beside pref_voting: `python benchmarks/simulation.py`.

Both sides draw uniform profiles and find their winners. The peer must also agree on the winners of
some of the very profiles that were timed here.
"""

import json
import time
from functools import partial

import jax
import numpy as np

import nashduel as nd
from harness import HEADER, Row, ask_peer, fastest

PEER = "pref_voting==1.18.2"
LABELLERS, TRIALS, GOAL = 5, 2**18, 1000
CHECKED = {10: 1000, 100: 200}


def condorcet_winner():
    key = jax.random.key(0)
    profiles = [nd.simulate.rankings(key, n, LABELLERS, k).tolist() for n, k in CHECKED.items()]
    peers = ask_peer(PEER, "pref_voting_peer.py", text=json.dumps(profiles))
    for responses, peer in zip(CHECKED, peers, strict=True):
        kernel = partial(nd.simulate.winners, labellers=LABELLERS, trials=TRIALS)
        jax.clear_caches()
        start = time.perf_counter()
        compiled = jax.jit(kernel).lower(key, responses).compile()
        compile_time, usage = time.perf_counter() - start, compiled.memory_analysis()
        winners, seconds = fastest(partial(compiled, key, responses))
        np.testing.assert_array_equal(winners[: CHECKED[responses]], peer["winners"])
        work = f"P(Condorcet winner), m = {LABELLERS}, n = {responses}"
        memory = usage.temp_size_in_bytes + usage.output_size_in_bytes
        yield Row(work, "pref_voting", peer["time"], seconds / TRIALS, GOAL, compile_time, memory)


SUITES = [condorcet_winner]

if __name__ == "__main__":
    print(HEADER)
    for row in condorcet_winner():
        print(row, flush=True)
