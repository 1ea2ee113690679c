"""Print the speed table: `python benchmarks/run.py [SUITE ...]`."""

import sys

import jax

import alignment
import analysis
import leaderboard
import simulation
from harness import HEADER

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    modules = analysis, alignment, leaderboard, simulation
    suites = {suite.__name__: suite for module in modules for suite in module.SUITES}
    print(HEADER)
    for name in sys.argv[1:] or suites:
        for row in suites[name]():
            print(row, flush=True)
