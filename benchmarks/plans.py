"""Print what planned votes buy on real data, how true the forecast is, and a large plan's cost.

An argument, `replay`, `forecast` or `size`, selects one table.

The replay takes sets of 12 arguments from UKPConvArg1, in which every pair has about five votes.
Those votes are the whole population: their shares are the true preferences, and a vote is one of
them, drawn with replacement. Every plan starts from no votes.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np
import polars as pl

import nashduel as nd
from nashduel_service import plan
from tables import random_rankings

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
RESPONSES, SETS_A_TOPIC, RUNS = 12, 10, 3
VOTES = 36, 72, 144
NAMES = [f"r{i}" for i in range(RESPONSES)]


class Population:
    """For each prompt, the chances that the row beats the column and that they tie."""

    def __init__(self, p, ties):
        self.p, self.ties = p, ties
        self.target = np.asarray(nd.posterior(p * 1e4).target)

    @classmethod
    def of_arguments(cls, rng):
        rows = pl.read_csv(DATA / "arguments/votes.csv.gz")
        sets = []
        for _, topic in rows.group_by("prompt", maintain_order=True):
            names, sides = np.unique(topic["a", "b"].to_numpy().T, return_inverse=True)
            counts = np.zeros((2, len(names), len(names)))
            share = topic["winner"].replace_strict({"a": 1.0, "tie": 0.5, "b": 0.0}).to_numpy()
            for (a, b), won in ((sides, share), (sides[::-1], 1 - share)):
                np.add.at(counts[0], (a, b), won)
                np.add.at(counts[1], (a, b), won == 0.5)
            for _ in range(SETS_A_TOPIC):
                kept = rng.choice(len(names), RESPONSES, replace=False)
                sets.append(counts[:, kept][:, :, kept])
        wins, ties = np.swapaxes(sets, 0, 1)
        votes = np.maximum(wins + wins.mT, 1)
        return cls(np.where(wins + wins.mT > 0, wins / votes, 0.5), ties / votes)

    @classmethod
    def of_the_prior(cls, prompts, rng):
        rewards = rng.normal(size=(prompts, RESPONSES, 1))
        effects = np.triu(rng.normal(0, 0.4, (prompts, RESPONSES, RESPONSES)), 1)
        p = 1 / (1 + np.exp(rewards.mT - rewards + effects.mT - effects))
        return cls(p, 0 * p)

    def vote(self, wins, prompt, a, b, rng):
        draw, tie = rng.random(len(a)), self.ties[prompt, a, b]
        share = np.where(draw < tie, 0.5, draw < self.p[prompt, a, b] + tie / 2)
        wins = wins.copy()
        np.add.at(wins, (prompt, a, b), share)
        np.add.at(wins, (prompt, b, a), 1 - share)
        return wins

    def at_random(self, wins, votes, rng):
        prompt = np.arange(len(self.p)).repeat(votes)
        a = rng.integers(RESPONSES, size=len(prompt))
        return self.vote(wins, prompt, a, (a + rng.integers(1, RESPONSES, len(a))) % RESPONSES, rng)

    def by_plan(self, wins, votes, rng, **options):
        """The wins after a plan of `votes` a prompt, and the plan's summary."""
        ids = list(map(str, range(len(wins))))
        prompts = pl.DataFrame({"id": ids, "responses": [NAMES] * len(ids), "wins": wins.tolist()})
        planned = plan(prompts, budget=votes * len(ids), seed=int(rng.integers(2**31)), **options)
        sides = planned.pairs.select(pl.col("prompt", "a", "b").str.strip_prefix("r").cast(int))
        return self.vote(wins, *sides.to_numpy().T, rng), planned.summary

    def measure(self, wins):
        """The true exploitability of the estimated Nash policy, and the three that are forecast."""
        found = nd.posterior(wins)
        policy, chance = np.asarray(nd.nash(found.p).policy), found.uncertainty.chance_best
        return np.array(
            [
                (self.p @ policy[..., None]).max(axis=(1, 2)).mean() - 0.5,
                np.abs(found.target - self.target).sum(axis=1).mean() / 2,
                np.mean(chance.argmax(axis=1) == self.target.argmax(axis=1)),
                np.mean(chance.max(axis=1) >= 0.9),
            ]
        )


def replay():
    rng = np.random.default_rng(0)
    people = Population.of_arguments(rng)
    none = np.zeros_like(people.p)
    grid = np.unique([*VOTES, *np.geomspace(24, 1728, 14).astype(int)])
    uniform = np.array(
        [[people.measure(people.at_random(none, n, rng)) for n in grid] for _ in range(4 * RUNS)]
    ).mean(axis=0)
    print("| Goal | Round | Votes a prompt | Planned | Uniform | Uniform votes to match | Ratio |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for goal, column, step in (("winner", 0, 12), ("winner", 0, 36), ("target", 1, 12)):
        found = np.zeros(len(VOTES))
        for _ in range(RUNS):
            wins = none
            for spent in range(step, VOTES[-1] + 1, step):
                wins, _ = people.by_plan(wins, step, rng, goal=goal)
                found += np.equal(VOTES, spent) * people.measure(wins)[column] / RUNS
        curve = np.minimum.accumulate(uniform[:, column])
        for votes, error in zip(VOTES, found, strict=True):
            match = np.exp(np.interp(-error, -curve, np.log(grid)))
            print(
                f"| `{goal}` | {step} | {votes} | {error:.3f} | {curve[grid == votes][0]:.3f} "
                f"| {match:.0f} | {match / votes:.1f}× |"
            )


def forecast():
    rng = np.random.default_rng(1)
    print("| Data | Votes a prompt | Target error | Right winners | Clear winners |")
    print("| --- | --- | ---: | ---: | ---: |")
    arguments = Population.of_arguments(rng)
    for name, people in (("prior", Population.of_the_prior(480, rng)), ("arguments", arguments)):
        for before, more in ((0, 36), (36, 36), (144, 72)):
            found = []
            for _ in range(RUNS):
                wins = people.at_random(np.zeros_like(people.p), before, rng)
                wins, summary = people.by_plan(wins, more, rng)
                said = summary.target_error, summary.right_winners, summary.clear_winners
                expected = np.array([x.planned for x in said]) / [1, 1, summary.prompts]
                found.append([expected, people.measure(wins)[1:]])
            (error, right, clear) = np.mean(found, axis=0).T
            print(
                f"| {name} | {before} + {more} | {error[0]:.3f}, {error[1]:.3f} "
                f"| {right[0]:.0%}, {right[1]:.0%} | {clear[0]:.0%}, {clear[1]:.0%} |"
            )


def size(prompts=100_000):
    print("| 100,000 prompts of 8 | Budget | Cache | Seconds | CPU seconds | Peak, MiB |")
    print("| --- | ---: | --- | ---: | ---: | ---: |")
    with TemporaryDirectory() as folder:
        rankings = random_rankings(prompts, labellers=3)
        rankings.write_parquet(ranked := f"{folder}/rankings.parquet")
        text = pl.format("{} {} " + "word " * 100, "prompt", "response")
        texts = rankings.filter(labeller="labeller 0").select("prompt", response=text)
        texts.write_parquet(unvoted := f"{folder}/texts.parquet")
        del rankings, texts
        for name, path, budget, cache in (
            ("three rankings each", ranked, 100_000, "empty"),
            ("three rankings each", ranked, 1_000_000, "warm"),
            ("texts of 500 characters, no votes", unvoted, 300_000, "warm"),
        ):
            command = [Path(sys.executable).with_name("nashduel"), "plan", path]
            command += ["--budget", str(budget), "-o", f"{folder}/pairs.csv"]
            command += ["--cache-dir", f"{folder}/cache"]
            start = time.perf_counter()
            _, status, used = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            assert status == 0
            print(
                f"| {name} | {budget:,} | {cache} | {time.perf_counter() - start:.1f} "
                f"| {used.ru_utime + used.ru_stime:.1f} | {used.ru_maxrss / 2**10:,.0f} |"
            )


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    # The size comes first, since a child's peak memory counts what its parent held.
    for table in (size, replay, forecast):
        if sys.argv[1:] in ([], [table.__name__]):
            table()
            print()
