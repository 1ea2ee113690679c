"""Preferences of shapes that nothing was tuned to, as tables and as request bodies."""

from dataclasses import dataclass

import numpy as np
import polars as pl

LABELLERS = 5
# 100,000 prompts of 9. Larger prompts come in smaller numbers.
MOST_PROMPTS, MOST_CELLS = 100_000, 8_100_000
CELLS_A_REQUEST, PROMPTS_A_REQUEST = 2_000_000, 10_000


@dataclass(frozen=True)
class Workload:
    """Each prompt has five rankings of its responses."""

    responses: int
    mixed: bool = False
    """Sizes run from 2 to `responses`, most of them small."""
    ranked: int | None = None
    """How many responses a ranking lists."""
    levels: int | None = None
    """How many distinct ranks there are."""
    unanimous: bool = False
    name: str = "r"

    @property
    def bulk(self):
        return MOST_PROMPTS if self.mixed else min(MOST_PROMPTS, MOST_CELLS // self.responses**2)

    def table(self, prompts):
        rng = np.random.default_rng(self.responses)
        sizes = np.full(prompts, self.responses)
        if self.mixed:
            sizes = np.minimum(1 + rng.geometric(0.2, prompts), sizes)
        lengths = sizes.repeat(LABELLERS)
        ranking = np.arange(len(lengths)).repeat(lengths)
        response = np.arange(len(ranking)) - (lengths.cumsum() - lengths)[ranking]
        rank = response if self.unanimous else rng.integers(self.levels or 2**30, size=len(ranking))
        prompt, labeller = np.divmod(ranking, LABELLERS)
        rows = pl.DataFrame({"p": prompt, "labeller": labeller, "r": response, "rank": rank + 1})
        if self.ranked:
            rows = rows.filter(pl.col("rank").rank("ordinal").over("p", "labeller") <= self.ranked)
        names = {"prompt": pl.format("p{}", "p"), "response": pl.format(self.name + "{}", "r")}
        return rows.select("labeller", "rank", **names)


WORKLOADS = {
    **{f"{n} responses": Workload(n) for n in (2, 3, 9, 17, 33, 65, 300)},
    "2 to 40, mixed": Workload(40, mixed=True),
    "9, sparse": Workload(9, ranked=3),
    "9, tied": Workload(9, levels=3),
    "9, unanimous": Workload(9, unanimous=True),
    "3, names of 200 characters": Workload(3, name="a long name " * 17),
}


def policies(table):
    """One row a response, for `diversity`."""
    responses = table.select("prompt", "response").unique(maintain_order=True)
    logprobs = -np.random.default_rng(0).exponential(2, len(responses))
    return responses.with_columns(policy_logprob=logprobs)


def bodies(table, with_policy, whole=False):
    """The same prompts in JSON, in requests of a size that the service takes by default."""
    tiers = table.group_by("prompt", "labeller", "rank").agg("response").sort("rank")
    tier = pl.col("response")
    if len(tiers) == len(table):
        tier = tier.list.first()
    rankings = tiers.group_by("prompt", "labeller").agg(tier)
    named = policies(table).group_by("prompt", maintain_order=True)
    prompts = named.agg(responses="response", policy_logprobs="policy_logprob").join(
        rankings.group_by("prompt").agg(rankings="response"), "prompt", maintain_order="left"
    )
    cells = (prompts["responses"].list.len() ** 2).mean()
    step = len(prompts) if whole else min(PROMPTS_A_REQUEST, int(CELLS_A_REQUEST / cells))
    prompts = prompts.rename({"prompt": "id"})
    if not with_policy:
        prompts = prompts.drop("responses", "policy_logprobs")
    return [b'{"prompts":%b}' % part.write_json().encode() for part in prompts.iter_slices(step)]
