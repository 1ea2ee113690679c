"""Print the speed table: `python benchmarks/run.py [SUITE ...]`."""

import sys

import alignment
import analysis
import jax
import simulation
from harness import HEADER

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    suites = {
        suite.__name__: suite for suite in analysis.SUITES + alignment.SUITES + simulation.SUITES
    }
    print(HEADER)
    for name in sys.argv[1:] or suites:
        for row in suites[name]():
            print(row, flush=True)
