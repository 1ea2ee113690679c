"""Simulate labellers who disagree, and write the report of their rankings.

python examples/report.py report.html [docs/images/report.png]

The picture needs Playwright, and Chromium on the PATH.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

STYLES = ["concise", "step-by-step", "friendly", "formal", "worked-example"]
TASKS = ["explain", "summarise", "advise", "rewrite"]
PROMPTS, LABELLERS, CAMPS = 400, 15, 3


def simulate_rankings() -> pl.DataFrame:
    """Each labeller belongs to a camp, and each camp has its own taste on each prompt."""
    random = np.random.default_rng(0)
    quality = random.normal(0, 1, (PROMPTS, 1, len(STYLES)))
    taste = random.normal(0, 2.5, (PROMPTS, CAMPS, len(STYLES)))
    liking = quality + taste[:, np.arange(LABELLERS) % CAMPS]
    scores = liking + random.gumbel(0, 0.5, liking.shape)
    prompt, labeller, style = np.indices(scores.shape).reshape(3, -1)
    return pl.DataFrame(
        {
            "prompt": [f"{TASKS[k % len(TASKS)]}-{k:03}" for k in prompt],
            "labeller": labeller,
            "response": np.array(STYLES)[style],
            "score": scores.ravel(),
        }
    )


def photograph(report: Path, picture: Path) -> None:
    """From the top of the page to its first prompts, with the most cyclic one open."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # Its own sandbox cannot start as root.
        chromium, sandbox = shutil.which("chromium"), os.geteuid() != 0
        browser = playwright.chromium.launch(executable_path=chromium, chromium_sandbox=sandbox)
        page = browser.new_page(viewport={"width": 1200, "height": 900})
        page.goto(report.resolve().as_uri())
        prompts = page.locator("#listed > table > tbody")
        prompts.first.get_by_role("button").click()
        page.get_by_role("button", name="Cycles of three").click()
        prompts.first.get_by_role("button").click()
        page.mouse.move(0, 0)
        page.evaluate("scrollTo(0, 0)")
        bottom = prompts.nth(3).bounding_box()["y"]
        area = {"x": 0, "y": 0, "width": 1200, "height": bottom}
        page.screenshot(path=picture, full_page=True, clip=area)


def main(report: Path, picture: Path | None = None) -> None:
    with TemporaryDirectory() as folder:
        rankings = Path(folder) / "simulated-labellers.csv"
        simulate_rankings().write_csv(rankings)
        nashduel = Path(sys.executable).with_name("nashduel")
        subprocess.run([nashduel, "analyze", rankings, "--report", report], check=True)
    if picture:
        photograph(report, picture)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
