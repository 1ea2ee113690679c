"""Time the diversity of texts beside its peers: `python benchmarks/texts.py [PYTHON]`.

The work is 10,000 prompts of 8 samples of 200 words, from a frame. nashduel finds every measure
and the classes, and each peer only its own. The peers take one prompt at a time, so they are timed
on the first 500. PYTHON is an interpreter that has them; without one they are installed.

`python benchmarks/texts.py --memory` streams a million such samples from a file, alone and against
a baseline. It needs 4 GB of temporary disk.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from files import measure
from harness import ask_peer, fastest
from nashduel_service import diversity

PROMPTS, SAMPLES, WORDS, PEERS_PROMPTS = 10_000, 8, 200, 500


def workload(prompts, first=0):
    """Words follow Zipf's law, and a sample keeps from none to most of a draft's phrases."""
    random, letters = np.random.default_rng(0), list("etaoinshrdlucmfwyp")
    lengths = np.log2(np.arange(4, 20_004)) * random.uniform(0.4, 1, 20_000)
    words = pl.Series(["".join(random.choice(letters, round(n))) for n in lengths])
    random = np.random.default_rng(first)
    drawn = (len(words) ** random.random((prompts, 1 + SAMPLES, WORDS))).astype(int) - 1
    kept = random.random((prompts, SAMPLES, WORDS // 5)) < random.random((prompts, 1, 1))
    drawn = np.where(kept.repeat(5, axis=2), drawn[:, :1], drawn[:, 1:])
    texts = words.gather(drawn.ravel()).reshape((-1, WORDS)).arr.join(" ")
    names = pl.Series(np.arange(first, first + prompts).repeat(SAMPLES))
    return pl.DataFrame({"prompt": "Question " + names.cast(pl.String), "response": texts})


def ask_peers(python, packages, script, inputs, *arguments):
    """What `script` prints for `inputs`, run by `python` or else with `packages` installed."""
    if not python:
        return ask_peer(packages, script, *arguments, text=json.dumps(inputs))
    command = [python, Path(__file__).with_name(script), *arguments]
    return json.loads(subprocess.check_output(command, input=json.dumps(inputs), text=True))


def speed(python=None):
    frame = workload(PROMPTS)
    start = time.perf_counter()
    diversity(frame)
    first = time.perf_counter() - start
    answer, seconds = fastest(lambda: diversity(frame), seconds=8)

    lists = frame["response"].head(PEERS_PROMPTS * SAMPLES).reshape((-1, SAMPLES)).to_list()
    peers = ask_peers(python, "diversity,vendi-score,fast-bleu", "texts_peer.py", lists)
    ours = answer.results["samples"].head(PEERS_PROMPTS).struct
    # The package `diversity` is no oracle: its n-grams cross texts, and it adjusts for nothing.
    for name, tolerance in (("vendi", 1e-6), ("self_bleu", 1e-5), ("distinct_ngrams", 0.02)):
        np.testing.assert_allclose(ours[name], peers[name]["values"], atol=tolerance, err_msg=name)

    print("| Peer | Peer, s | nashduel, s | Ratio | Goal | First run, s |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for label, names, goal in (
        ("`diversity` and `vendi-score`", ("distinct_ngrams", "vendi"), 30),
        ("`fast-bleu`", ("self_bleu",), 2),
    ):
        theirs = PROMPTS * sum(peers[name]["seconds"] for name in names)
        times = f"{theirs:.1f} | {seconds:.2f} | {theirs / seconds:.1f}×"
        print(f"| {label} | {times} | {goal}× | {first:.1f} |")


def write(path):
    with Path(path).open("wb") as file:
        for first in range(0, 125_000, 5_000):
            workload(5_000, first).write_ndjson(file)


def memory():
    print("| A million samples | Seconds | Peak MiB |\n| --- | ---: | ---: |")
    with TemporaryDirectory() as folder:
        # A child's peak memory starts from its parent's, so the input is made in a process too.
        measure(sys.executable, __file__, "--write", path := Path(folder) / "samples.jsonl")
        command = Path(sys.executable).with_name("nashduel"), "diversity", path
        for label, flags in (("alone", ()), ("against as many", ("--baseline", path))):
            run = measure(*command, *flags, "-o", path.with_name("results.parquet"))
            print(f"| {label} | {run.seconds:.0f} | {run.peak_mib:,.0f} |", flush=True)


if __name__ == "__main__":
    modes = {"--memory": memory, "--write": write}
    if sys.argv[1:] and sys.argv[1] in modes:
        modes[sys.argv[1]](*sys.argv[2:])
    else:
        speed(*sys.argv[1:])
