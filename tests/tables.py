"""Random tables of preferences, of any size."""

import numpy as np
import polars as pl


def random_rankings(prompts, responses=8, labellers=5, seed=0):
    """One row for each response in each labeller's ranking."""
    shape = prompts, labellers, responses
    ranks = np.random.default_rng(seed).random(shape, np.float32).argsort() + 1
    prompt, labeller, response = np.indices(shape, np.int32).reshape(3, -1)
    numbers = pl.DataFrame({"prompt": prompt, "labeller": labeller, "response": response})
    texts = (pl.format(f"{name} {{}}", name).alias(name) for name in numbers.columns)
    return numbers.select(*texts, rank=ranks.ravel())
