"""The size of the largest reports, and what they add to a command's CPU time and peak memory."""

import os
import subprocess
import sys
from pathlib import Path
from string import ascii_lowercase
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl


def counts(prompt: np.ndarray, a: np.ndarray, b: np.ndarray, gap: np.ndarray) -> pl.DataFrame:
    """Ten votes on each pair, from a true reward model."""
    won = np.random.default_rng(1).binomial(10, 1 / (1 + np.exp(-gap)))
    return pl.DataFrame({"prompt": prompt, "a": a, "b": b, "wins_a": won, "wins_b": 10 - won})


def million_prompts(n: int = 1_000_000) -> pl.DataFrame:
    (a, b), rewards = np.triu_indices(3, 1), np.random.default_rng(0).normal(size=(n, 3))
    gap = (rewards[:, a] - rewards[:, b]).ravel()
    return counts(np.arange(n).repeat(3), np.tile(a, n), np.tile(b, n), gap)


def long_texts(n: int = 30_000) -> pl.DataFrame:
    """Three responses of 1,000 characters to each prompt, of words that follow Zipf's law."""
    random = np.random.default_rng(0)
    words = np.array(["".join(x) for x in random.choice(list(ascii_lowercase), (5000, 5))], object)
    texts = pl.Series(list(map(" ".join, words[random.zipf(1.2, (4 * n, 167)) % len(words)])))
    first = 4 * np.arange(n).repeat(3)
    a, b = (first + 1 + np.tile(side, n) for side in np.triu_indices(3, 1))
    table = counts(first, a, b, np.zeros(3 * n)).drop("a", "b")
    return table.with_columns(prompt=texts[first], response_a=texts[a], response_b=texts[b])


def most_items(n: int = 2_000, pairs: int = 20_000) -> pl.DataFrame:
    random = np.random.default_rng(0)
    (a, b), rewards = random.integers(0, n, (2, pairs)), random.normal(size=n)
    return counts(np.zeros(pairs, int), a, b, rewards[a] - rewards[b])


def measure(*arguments: str | Path) -> str:
    command = [Path(sys.executable).with_name("nashduel"), *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{usage.ru_utime + usage.ru_stime:.1f} CPU s, {usage.ru_maxrss / 1024:.0f} MiB"


def main() -> None:
    with TemporaryDirectory() as folder:
        data, report = Path(folder, "votes.parquet"), Path(folder, "report.html")
        for simulate in (million_prompts, long_texts, most_items):
            command = "leaderboard" if simulate is most_items else "analyze"
            print(simulate.__name__)
            simulate().write_parquet(data)
            # With the report first, so that any compiling counts against it.
            cost = measure(command, data, "--report", report)
            print(f"{command} --report: {cost}, {report.stat().st_size / 1e6:.2f} MB", flush=True)
            print(f"{command}: {measure(command, data)}", flush=True)


if __name__ == "__main__":
    main()
