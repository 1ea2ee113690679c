"""The speed of `labellers`: `PYTHONPATH=tests python benchmarks/labellers.py`.

Both sides start from a frame of names. The peer fits one model. Ours also looks for groups, and
finds intervals, flags and the agreement. The large crowds are whole processes from an empty cache.
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import nashduel_service
from crowds import BAD, Crowd
from harness import HEADER, Row, ask_peer, fastest
from nashduel_service.engine.engine import shared_engine

PEER, GOAL = "crowd-kit==1.4.2", 20
ARGUMENTS = Path(__file__).resolve().parents[2] / "shared" / "data" / "arguments" / "votes.csv.gz"
LARGE = {
    "2,000 prompts of 5": Crowd(labellers=10_000, prompts=2_000),
    "200,000 prompts of 2": Crowd(labellers=10_000, prompts=200_000, responses=2),
}


def labellers():
    if not ARGUMENTS.exists():
        print(f"skipped: {ARGUMENTS} is missing", file=sys.stderr)
        return
    frame, programs = pl.read_csv(ARGUMENTS), shared_engine().programs
    before = programs.compilation_seconds
    nashduel_service.labellers(frame)
    shared_engine().wait_for_optimised()
    answer, seconds = fastest(lambda: nashduel_service.labellers(frame), 3)
    assert len(answer.labellers) == frame["worker"].n_unique()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    peer = ask_peer(PEER, "labellers_peer.py", ARGUMENTS)
    work = f"Labellers, {len(frame):,} votes by {len(answer.labellers):,} people"
    compile_time = programs.compilation_seconds - before
    yield Row(work, "crowd-kit", peer["seconds"], seconds, GOAL, compile_time, memory)


def large(name, crowd):
    votes, truth = crowd.draw()
    with TemporaryDirectory() as folder:
        votes.write_parquet(path := Path(folder) / "votes.parquet")
        command = [Path(sys.executable).with_name("nashduel"), "labellers", path, "--json"]
        start = time.perf_counter()
        with subprocess.Popen([*command, "--cache-dir", folder], stdout=subprocess.PIPE) as process:
            answer = json.load(process.stdout)
            usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - start
    flagged = [x["name"] for x in answer["labellers"] if x["flags"]]
    bad, caught = truth["kind"].is_in(BAD), truth["name"].is_in(flagged)
    shares = np.round([group["share"] for group in answer["groups"]], 2).tolist()
    return (
        f"{len(votes):,} votes by {crowd.labellers:,} labellers on {name}: {seconds:.1f} s "
        f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {usage.ru_maxrss / 2**20:.2f} GiB; "
        f"groups {shares}; {caught.filter(bad).mean():.1%} of the bad flagged, "
        f"{1 - bad.filter(caught).mean():.1%} of the flags false"
    )


SUITES = [labellers]

if __name__ == "__main__":
    for item in LARGE.items():
        print(large(*item), flush=True)
    print(HEADER)
    for row in labellers():
        print(row, flush=True)
