"""Where each method ends on each prompt, and how it got there."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from methods import METHODS
from population import PROMPTS, RESPONSES
from training import Outcome

import nashduel as nd

SHADES = ["#8fb4d9", "#f2d492", "#b9d9b0"]
COLOURS = ["#d55e00", "#e69f00", "#009e73", "#56b4e9", "#cc79a7", "#0072b2"]
EVERY = 10


def draw(outcome: Outcome, path: str) -> None:
    plt.rcParams.update({"svg.hashsalt": "nashduel", "svg.fonttype": "none", "font.size": 9})
    figure = plt.figure(figsize=(9, 6), layout="constrained")
    above, below = figure.subfigures(2, height_ratios=[1.15, 1])
    panels = above.subplots(1, len(PROMPTS), sharey=True)
    for index, axes in enumerate(panels):
        _policies(axes, outcome, index)
    panels[0].invert_yaxis()
    above.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    _paths(below.subplots(), outcome)
    figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


def _policies(axes: Axes, outcome: Outcome, index: int) -> None:
    names = ["Reference", *(method.name for method in METHODS)]
    policies = np.vstack([outcome.reference[index], outcome.paths[:, -1, index]])
    starts = policies.cumsum(axis=1) - policies
    for name, shade, shares, left in zip(RESPONSES, SHADES, policies.T, starts.T, strict=True):
        bars = axes.barh(names, shares, 0.7, left, color=shade, label=f"Response {name}")
        labels = [f"{100 * share:.0f}" * bool(share > 0.1) for share in shares]
        axes.bar_label(bars, labels, label_type="center", fontsize=8)
    edges = outcome.targets[:, index].cumsum(axis=1)[:, :-1]
    rows = np.repeat(np.arange(1, len(names)), edges.shape[1])
    axes.plot(edges.ravel(), rows, "k|", markersize=18, clip_on=False, label="Closed form")
    title, camps, _ = PROMPTS[index]
    split = ", ".join(f"{people}% {ranking}" for ranking, people in camps.items())
    axes.set_title(f"{title}\n{split}", fontsize=8.5)
    axes.set(xlim=(0, 1), xticks=[])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _paths(axes: Axes, outcome: Outcome) -> None:
    paths = outcome.paths[:, ::EVERY]
    counts = nd.diversity.spread(paths).effective_responses.mean(axis=-1)
    goals = nd.diversity.spread(outcome.targets).effective_responses.mean(axis=-1)
    steps, end = EVERY * np.arange(paths.shape[1]), outcome.paths.shape[1]
    for method, colour, count, goal in zip(METHODS, COLOURS, counts, goals, strict=True):
        axes.plot(steps, count, color=colour, label=method.name)
        axes.plot(end, goal, "<", color=colour, clip_on=False)
    axes.plot([], [], "k<", label="Closed form")
    axes.set(xlim=(0, end), ylim=(0.9, len(RESPONSES)), xlabel="Training step")
    axes.set_ylabel("Mean effective responses")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    axes.legend(loc="center left", bbox_to_anchor=(1.02, 0.5), frameon=False)
