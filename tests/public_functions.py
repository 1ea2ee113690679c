"""Every public function of `nashduel`, and arguments for it, for tests of what they all share."""

import inspect
from functools import partial
from types import ModuleType

import jax
import numpy as np

import nashduel as nd
from nashduel import leaderboard as lb


def _public(module=nd, prefix=""):
    for name in getattr(module, "__all__", vars(module)):
        value = getattr(module, name)
        if isinstance(value, ModuleType) and value.__name__ == f"nashduel.{prefix}{name}":
            yield from _public(value, f"{prefix}{name}.")
        elif callable(value) and name[0].islower():
            own = "__all__" in vars(module) or getattr(value, "__module__", "") == module.__name__
            yield from [(prefix + name, value)] * own


def _names(module, names):
    return [f"{module}.{name}" for name in names.split()]


FUNCTIONS = dict(_public())

DIFFERENTIABLE = [
    *["tournament", "exploitability", "payoffs.matrix", "sampling.nash_rs"],
    *_names("losses", "bradley_terry dpo ipo pmo"),
    *_names("targets", "preference_matching conditional pmo rlhf psi_po"),
    *_names("targets", "shaped_rewards worst_case_rewards"),
    *_names("rewards", "win_rate preference_matching nash_rs nash_rs_group nash_rs_opponents"),
    *_names("diversity", "spread distance win_rate vendi similarity_vendi matching audit"),
]
SOLVERS = [
    *["preferences", "nash", "solve_game", "bradley_terry", "hodge", "mirror_descent"],
    *["posterior", "misfit.noise_floor", "rewards.complete"],
    *_names("planning", "next_pairs draw_preferences"),
    *_names("diversity", "overlap coverage"),
]
DISCRETE = [
    *["reachable", "shortest_cycle", "sampling.keys", "sampling.sample", "simulate.measure"],
    "diversity.classes",
    *_names("misfit", "reshuffle_votes reshuffle_rankings"),
]
BATCHED = DIFFERENTIABLE + SOLVERS + DISCRETE


def _leaderboard(table, key):
    fitted = lb.estimate(table, 16)
    spread, _ = lb.bootstrap(key, table, fitted, lb.sandwich(table, fitted), 10)
    return lb.intervals(fitted, spread), lb.ranks(fitted, spread), lb.shrink(table, fitted, spread)


def _simulation(name):
    function = partial(FUNCTIONS[name], responses=5, labellers=3, trials=16)
    return lambda key: function(key)


def _collapse_rate(p, log_policy):
    return nd.diversity.collapse_rate(nd.diversity.matching(p, log_policy))


# These have one answer for all of their input.
POOLED = {
    "leaderboard of duels": lambda duels, key: _leaderboard(duels, key),
    "leaderboard of rankings": lambda rankings, key: _leaderboard(rankings, key),
    "diversity.collapse_rate": _collapse_rate,
    "misfit.draw_hidden": nd.misfit.draw_hidden,
    "payoffs.check": nd.payoffs.check,
    **{x: _simulation(x) for x in _names("simulate", "profiles rankings winners run")},
}
CASES = {name: FUNCTIONS[name] for name in BATCHED} | POOLED
COVERED_BY_OTHERS = [
    "mirror.mirror_descent",
    *_names("leaderboard", "estimate sandwich bootstrap intervals ranks shrink"),
]
ON_THE_HOST = [
    *_names("labellers", "fit assess predict agreement compare"),
    *["layout", "sampling.rejection_sample"],
    *_names("leaderboard", "estimate_in_steps sandwich_in_steps bootstrap_in_steps"),
    *_names("simulate.theory", "winner_probability winner_limit winner_exponent"),
    *_names("simulate.theory", "cyclic_energy every_profile"),
]

OPTIONS = {"tau": 0.3, "alpha": 0.7, "beta": 0.4, "label": 0.8, "log_alpha": -1.0, "prior": 0.5}
OPTIONS |= {"epsilon": 0.1, "length_penalty": 0.2, "spread": 1.5}


def arguments_of(name, batch, n):
    """Valid arguments, by their names. Each prompt's last response is padding, and holds NaN.

    The first prompt is where training starts, with even preferences and a uniform policy. In the
    second, one response has no mass.
    """
    random = np.random.default_rng(0)
    mask = np.broadcast_to(np.arange(n) < n - 1, (batch, n))
    pairs = mask[:, :, None] & mask[:, None]
    margin = random.uniform(-0.2, 0.2, (batch, n, n))
    p = np.where(pairs, 0.5 + margin - margin.mT, np.nan)
    vectors = "rewards policy opponent lengths log_policy log_reference log_target"
    vectors += " chosen rejected reference_chosen reference_rejected"
    values = {
        x: np.where(mask, random.uniform(0.1, 2, mask.shape), np.nan)
        * (-1 if x.startswith("log") else 1)
        for x in vectors.split()
    }
    p[0, :-1, :-1], values["log_policy"][0, :-1], values["policy"][1, 0] = 0.5, -1, 0
    if name.startswith("targets") and "rewards" not in name:
        values["log_reference"][1, 0] = -np.inf
    if name == "diversity.distance":
        values["log_policy"][1, 0] = -np.inf
    if name.startswith("misfit"):
        values["rewards"] = np.nan_to_num(values["rewards"])
    order = np.broadcast_to(np.arange(n, dtype=np.int32), (batch, 2, n))
    items = np.arange(3 * batch, dtype=np.int32).reshape(3, batch) % 7
    values |= OPTIONS | {
        "p": p,
        "payoff": p,
        "mask": mask,
        "opponent_mask": mask,
        "observed": pairs,
        "beats": p > 0.5,
        "focus": values["opponent"],
        "noise": margin,
        "wins": random.integers(1, 9, (batch, n, n)) * pairs,
        "embeddings": np.where(mask[..., None], random.normal(size=(batch, n, 3)), np.nan),
        "similarity": np.where(pairs, np.eye(n) + 0.3 * (margin + margin.mT), np.nan),
        "log_odds": p - 0.5,
        "counts": random.integers(0, 3, (batch, n, 4)),
        "key": jax.random.key(0),
        "ids": np.arange(batch, dtype=np.uint32),
        "order": order,
        "tiers": order,
        "rounds": 3,
        "tolerance": 0.0,
        "psi": nd.payoffs.Table(np.array([0.0, 1.0]), np.array([0.0, 2.0])),
        "duels": lb.Duels(items[:2], np.ones(batch), np.ones(batch, int), np.ones((1, batch))),
        "rankings": lb.Rankings(items, items % 3, np.ones(batch, int)),
    }
    if name == "diversity.coverage":
        values["weights"] = random.uniform(size=(batch, 2, n, 4))
    if name == "mirror_descent":
        del values["key"]  # for one method alone
    return {x: values[x] for x in inspect.signature(CASES[name]).parameters if x in values}
