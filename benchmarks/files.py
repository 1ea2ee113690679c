"""Time `nashduel analyze` on files, as whole processes: `python benchmarks/files.py`."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import polars as pl

HERE = Path(__file__).parent
PROMPTS, PEER_PROMPTS = 100_000, 10_000
# Forty rows a prompt.
LARGE_PROMPTS = 250_000

# A child's peak memory starts from its parent's, so the large tables are made in a process too.
_WRITE = """
import sys
from tables import random_rankings
path, prompts, shuffled = sys.argv[1:]
rows = random_rankings(int(prompts))
rows = rows.sample(fraction=1, shuffle=True, seed=0) if shuffled == "True" else rows
(rows.write_csv if path.endswith(".csv") else rows.write_parquet)(path)
"""


class Run(NamedTuple):
    seconds: float
    cpu: float
    peak_mib: float
    output: bytes


def measure(*command):
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    cpu = usage.ru_utime + usage.ru_stime
    return Run(time.perf_counter() - start, cpu, usage.ru_maxrss / 1024, output)


def write(path, prompts, shuffled=False):
    command = [sys.executable, "-c", _WRITE, path, str(prompts), str(shuffled)]
    subprocess.run(command, cwd=HERE.parent / "tests", check=True)
    return path


def analyze(source, output, cache="cache"):
    command = Path(sys.executable).with_name("nashduel"), "analyze", source, "-o", output
    return measure(*command, "--cache-dir", output.with_name(cache))


def best(run):
    return min(run(attempt) for attempt in range(3))


def run_peer(source, output):
    """Its loop over prompts is timed on some of them, and scaled to all."""
    run = measure(sys.executable, HERE / "files_peer.py", source, output, PEER_PROMPTS)
    seconds, cpu = np.array(run.output.split(), float) * (PROMPTS / PEER_PROMPTS - 1)
    return run._replace(seconds=run.seconds + seconds, cpu=run.cpu + cpu)


def check_equal(ours, theirs):
    theirs = pl.read_parquet(theirs)
    ours = pl.read_parquet(ours, n_rows=len(theirs))
    assert ours["id"].equals(theirs["id"])
    assert ours["tournament"].struct["smith_set"].list.len().equals(theirs["smith_set"].list.sum())
    policy, fit = ours["nash"].struct["policy"], ours["bradley_terry"].struct
    np.testing.assert_allclose(policy.to_list(), theirs["policy"].to_list(), atol=1e-6)
    rewards = (
        side.filter(fit["identified"]).to_list() for side in (fit["rewards"], theirs["rewards"])
    )
    np.testing.assert_allclose(*rewards, atol=1e-2)


def show(work, run, goal=""):
    print(
        f"| {work} | {run.seconds:.1f} | {run.cpu:.1f} | {run.peak_mib:,.0f} | {goal} |", flush=True
    )


def main(folder):
    ours, theirs = folder / "ours.parquet", folder / "theirs.parquet"
    print("| Work | Seconds | CPU seconds | Peak MiB | Goal |\n| --- | ---: | ---: | ---: | --- |")
    tenth = write(folder / "tenth.csv", LARGE_PROMPTS // 10, shuffled=True)
    show("Filling the kernel cache", analyze(tenth, ours))

    source = write(folder / "rankings.parquet", PROMPTS)
    run, peer = best(lambda _: analyze(source, ours)), best(lambda _: run_peer(source, theirs))
    show(f"A script on highspy, evalica and SciPy, scaled from {PEER_PROMPTS:,} prompts", peer)
    ratios = f"{peer.seconds / run.seconds:.1f}× ({peer.cpu / run.cpu:.1f}× in CPU); goal 20×"
    show(f"{PROMPTS:,} prompts of 8 in Parquet", run, ratios)

    small = analyze(tenth, folder / "large.parquet")
    show("1 million shuffled rows of CSV", small)
    large = analyze(write(folder / "large.csv", LARGE_PROMPTS, True), folder / "large.parquet")
    growth = f"{large.seconds / small.seconds:.1f}× the time; goals 11× and 2,048 MiB"
    show("10 million shuffled rows of CSV", large, growth)
    check_equal(ours, theirs)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
