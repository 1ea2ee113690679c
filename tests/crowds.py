"""Simulated crowds whose groups and careless labellers are known."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit

BAD = ("random", "side_bias", "length_bias")


@dataclass(frozen=True)
class Crowd:
    """Rewards are normal. The attentive differ in skill, and each leans a little to a side."""

    labellers: int = 100
    votes: int = 100
    """Of each labeller."""
    prompts: int = 40
    responses: int = 5
    groups: tuple[float, ...] = (0.7, 0.3)
    """Shares of the attentive labellers."""
    correlation: float = 0.0
    """Of each other group's rewards with the first's."""
    random: float = 0.1
    side_bias: float = 0.05
    length_bias: float = 0.0
    spread: float = 1.25
    skill_spread: float = 0.25
    ties: float = 0.0

    def draw(self, seed=0):
        """The votes, and the truth about each labeller: `kind` is a flag or a group's number."""
        rng = np.random.default_rng(seed)
        bad = [flag for flag in BAD for _ in range(round(getattr(self, flag) * self.labellers))]
        places = (np.arange(self.labellers - len(bad)) + 0.5) / (self.labellers - len(bad))
        group = np.append(np.cumsum(self.groups).searchsorted(places), np.zeros(len(bad), int))
        kind = np.array([*map(str, group[: len(places)]), *bad])
        order = rng.permutation(self.labellers)
        group, kind = group[order], kind[order]
        skill = np.where(np.isin(kind, BAD), 0, rng.lognormal(0, self.skill_spread, len(kind)))
        side = rng.normal(0, 0.1, len(kind))
        side += (kind == "side_bias") * rng.choice([-2.5, 2.5], len(kind))

        rewards = rng.normal(0, self.spread, (len(self.groups), self.prompts, self.responses))
        rewards[1:] *= np.sqrt(1 - self.correlation**2)
        rewards[1:] += self.correlation * rewards[0]
        lengths = rng.lognormal(4, 0.5, rewards.shape[1:]).astype(int) + 8

        who = np.arange(self.labellers).repeat(self.votes)
        prompt, a = rng.integers([[self.prompts], [self.responses]], size=(2, len(who)))
        b = (a + rng.integers(1, self.responses, len(who))) % self.responses
        logit = skill[who] * (rewards[group[who], prompt, a] - rewards[group[who], prompt, b])
        longer = np.log2(lengths[prompt, a] / lengths[prompt, b])
        logit += side[who] + (kind == "length_bias")[who] * 3 * longer
        outcome = np.where(rng.random(len(who)) < expit(logit), 0, 1)
        outcome[rng.random(len(who)) < self.ties] = 2

        names = pl.Series([f"w{k}" for k in range(self.labellers)])
        texts = [f"r{i % self.responses}" for i in range(lengths.size)]
        if self.length_bias:
            texts = [text.ljust(n, "x") for text, n in zip(texts, lengths.flat, strict=True)]
        first, second = (pl.Series(texts)[prompt * self.responses + x] for x in (a, b))
        sides = ("response_a", "response_b") if self.length_bias else ("a", "b")
        votes = {"prompt": "p" + pl.Series(prompt).cast(pl.String), "labeller": names[who]}
        votes |= dict(zip(sides, (first, second), strict=True))
        votes["winner"] = pl.Series(["a", "b", "tie"])[outcome]
        truth = {"name": names, "kind": kind, "true_skill": skill, "true_side": side}
        return pl.DataFrame(votes), pl.DataFrame(truth)
