"""Draw what each objective does when labellers split between two responses.

python examples/two_responses.py docs/images/two-responses.svg
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import nashduel as nd
from nashduel import targets

STRENGTH = 0.1

share = np.linspace(0.001, 0.999, 500)
wins = np.zeros((len(share), 2, 2))
wins[:, 0, 1], wins[:, 1, 0] = share, 1 - share
p, rewards = nd.preferences(wins).p, nd.bradley_terry(wins).rewards

CURVES = [
    ("Preference matching", targets.preference_matching(rewards), "#009e73", "-"),
    (f"Nash, τ = {STRENGTH}", nd.nash(p, tau=STRENGTH), "#0072b2", "-"),
    (f"RLHF, β = {STRENGTH}", targets.rlhf(rewards, beta=STRENGTH), "#d55e00", "-"),
    ("Nash, τ = 0, and RLHF, β = 0", nd.nash(p), "#333333", "--"),
]

plt.rcParams.update({"svg.hashsalt": "nashduel", "svg.fonttype": "none"})
figure, axes = plt.subplots(figsize=(6.4, 4.2), layout="constrained")
for label, result, colour, style in CURVES:
    axes.plot(share, result.policy[:, 0], style, color=colour, label=label)
axes.set(xlabel="Labellers who prefer response A", ylabel="Probability that the policy gives A")
axes.set(xlim=(0, 1), ylim=(-0.02, 1.02))
for axis in (axes.xaxis, axes.yaxis):
    axis.set_major_formatter("{x:.0%}")
axes.spines[["top", "right"]].set_visible(False)
axes.grid(alpha=0.2)
axes.legend(loc="upper left", frameon=False, fontsize=9)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "two-responses.svg", metadata={"Date": None})
