"""Time nashduel beside a peer, on the same inputs, and print one table."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

BATCH = {8: 8192, 32: 2048, 128: 256}
HEADER = (
    "| Work | Peer | Peer, µs | nashduel, µs | Ratio | Goal | Compile, s | Memory, MB |\n"
    "| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |"
)


@dataclass(frozen=True)
class Row:
    """Times are seconds for each problem. Memory is XLA's peak for the whole batch, in bytes."""

    work: str
    peer: str
    peer_time: float
    time: float
    goal: float | None
    compile_time: float
    memory: int

    def __str__(self):
        goal = f"{self.goal:g}×" if self.goal else ""
        return (
            f"| {self.work} | {self.peer} | {self.peer_time * 1e6:,.1f} | {self.time * 1e6:,.2f} "
            f"| {self.peer_time / self.time:,.1f}× | {goal} | {self.compile_time:.1f} "
            f"| {self.memory / 1e6:,.0f} |"
        )


def rankings(n, labellers, prompts=None):
    """The wins of uniformly random rankings."""
    utilities = np.random.default_rng([n, labellers]).random((prompts or BATCH[n], labellers, n))
    return (utilities[..., :, None] > utilities[..., None, :]).sum(axis=1).astype(float)


def shares(n, labellers, prompts=None):
    return np.where(np.eye(n), 0.5, rankings(n, labellers, prompts) / labellers)


def fastest(function, seconds=1.0):
    """The result of `function`, and its best time over as many runs as fit in `seconds`."""
    times, deadline = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        result = jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return result, min(times)


def ask_peer(package, script, *arguments, text=None):
    """The JSON that `script` prints, run in an environment of its own with `package` installed."""
    uv = [Path(sys.executable).with_name("uv"), "run", "--quiet", "--no-project", "--isolated"]
    command = [*uv, "--python", sys.executable, "--with", package, "python"]
    command += [Path(__file__).with_name(script), *arguments]
    return json.loads(subprocess.check_output(command, input=text, text=True))


def measure_kernel(kernel, inputs):
    """Its results, its seconds for each problem and for compiling, and its peak bytes."""
    start = time.perf_counter()
    usage = jax.jit(kernel).lower(*inputs).compile().memory_analysis()
    compile_time = time.perf_counter() - start
    memory = usage.argument_size_in_bytes + usage.temp_size_in_bytes + usage.output_size_in_bytes
    jax.block_until_ready(kernel(*inputs))
    results, seconds = fastest(lambda: kernel(*inputs))
    return jax.tree.map(np.asarray, results), seconds / len(inputs[0]), compile_time, memory


def compare(work, kernel, arrays, peers, check, goal, sample=200):
    """Time `kernel(*arrays)` on the whole batch, and each of `peers` on its first problems.

    `peers` maps a name to a function of one problem's arrays. `check(ours, theirs, *problem)` must
    raise unless one problem's two answers agree. The row reports the fastest peer.
    """
    results, *costs = measure_kernel(kernel, jax.device_put(arrays))
    problems = list(zip(*(array[:sample] for array in arrays), strict=True))
    peer_times = {}
    for name, peer in peers.items():
        answers, total = fastest(lambda peer=peer: [peer(*problem) for problem in problems])
        peer_times[name] = total / len(problems)
        for index, (answer, problem) in enumerate(zip(answers, problems, strict=True)):
            check(jax.tree.map(lambda x, index=index: x[index], results), answer, *problem)
    name = min(peer_times, key=peer_times.get)
    return Row(work, name, peer_times[name], costs[0], goal, *costs[1:])
