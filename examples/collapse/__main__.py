"""Train one small policy by six methods, on prompts that split people, and see which collapse.

python examples/collapse --seeds 5 --figure docs/images/collapse.svg

It exits with 1 if a method ends further than 0.02 from its closed form.
"""

import argparse

import numpy as np
from methods import METHODS
from rich.console import Console
from rich.table import Table
from training import Outcome, run

import nashduel as nd

TOLERANCE = 0.02


def summary(outcomes: list[Outcome]) -> Table:
    errors = np.max([outcome.errors for outcome in outcomes], axis=0)
    spread = nd.diversity.spread(np.array([outcome.paths[:, -1] for outcome in outcomes]))
    top, effective = (
        np.mean(x, axis=(0, 2)) for x in (spread.top_mass, spread.effective_responses)
    )
    table = Table("Method", "Worst distance to target", "Top mass", "Effective responses", box=None)
    for method, error, mass, count in zip(METHODS, errors, top, effective, strict=True):
        table.add_row(method.name, f"{error:.4f}", f"{mass:.1%}", f"{count:.2f}")
    return table


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--seeds", type=int, default=1, help="how many times to train each method")
parser.add_argument("--figure", help="a file to draw the first seed in; this needs matplotlib")
arguments = parser.parse_args()
if arguments.seeds < 1:
    parser.error("--seeds must be at least 1")

outcomes = [run(seed) for seed in range(arguments.seeds)]
Console().print(summary(outcomes))
if arguments.figure:
    from figure import draw

    draw(outcomes[0], arguments.figure)
if not all((outcome.errors <= TOLERANCE).all() for outcome in outcomes):
    parser.exit(1, f"A method ended further than {TOLERANCE} from its target.\n")
