"""Print the kernels' speed table: `python benchmarks/run.py [MODULE[.SUITE] ...]`."""

import sys
from importlib import import_module

import jax

from harness import HEADER

BESIDE_PEERS = "analysis", "alignment", "simulation", "leaderboard"

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print(HEADER)
    for name in sys.argv[1:] or BESIDE_PEERS:
        module, _, chosen = name.partition(".")
        for suite in import_module(module).SUITES:
            for row in suite() if chosen in ("", suite.__name__) else ():
                print(row, flush=True)
