"""Each method as a loss on sampled responses, and the policy that it should end at.

The losses see only what a trainer would: draws, their log-probabilities, the reward model's scores
for them and verdicts on them. The targets are for checking, and play no part in training.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

import nashduel as nd

GROUPS, GROUP_SIZE, PAIRS = 4, 32, 1024
"""What one step draws for each prompt."""
BETA, TAU, LOG_ALPHA = 0.05, 0.1, math.log(0.1)


class Task(NamedTuple):
    p: Array
    """The chance that a random person prefers the row to the column."""
    rewards: Array
    """A reward model, fitted to the same people's votes."""
    log_reference: Array


Loss = Callable[[Array, Array, Task], Array]
"""Of a key, the policy's log-probabilities and the task, for one prompt."""


class Method(NamedTuple):
    name: str
    loss: Loss
    target: Callable[[Task], Array]


def draw(key: Array, log_policy: Array, *shape: int) -> Array:
    policy = jnp.exp(jax.lax.stop_gradient(log_policy))
    return nd.sampling.sample(key, policy, math.prod(shape)).reshape(shape)


def online(reward: Callable[[Array, Array, Array, Task], Array], beta: float) -> Loss:
    """REINFORCE on groups of draws, with a KL penalty and the group's mean as the baseline."""

    def loss(key: Array, log_policy: Array, task: Task) -> Array:
        group_key, reward_key = jax.random.split(key)
        drawn = draw(group_key, log_policy, GROUPS, GROUP_SIZE)
        log_pi = jax.lax.stop_gradient(log_policy[drawn])
        penalty = beta * (log_pi - task.log_reference[drawn])
        rewards = reward(reward_key, drawn, log_pi, task) - penalty
        advantages = rewards - rewards.mean(axis=1, keepdims=True)
        return -jnp.mean(advantages * log_policy[drawn])

    return loss


def plain(key: Array, drawn: Array, log_pi: Array, task: Task) -> Array:
    return task.rewards[drawn]


def matching(key: Array, drawn: Array, log_pi: Array, task: Task, log_alpha: float) -> Array:
    log_mu = task.log_reference[drawn]
    return nd.rewards.preference_matching(task.rewards[drawn], log_pi, log_mu, log_alpha)


def against_best_reply(key: Array, drawn: Array, log_pi: Array, task: Task) -> Array:
    opponents = draw(key, task.log_reference, *drawn.shape)
    verdicts = task.p[drawn[:, :, None], opponents[:, None, :]]
    return nd.rewards.nash_rs_opponents(verdicts, TAU).rewards


def offline(pair_loss: Callable[..., Array]) -> Loss:
    """A loss on random pairs, each labelled by one random person."""

    def loss(key: Array, log_policy: Array, task: Task) -> Array:
        pair_key, vote_key = jax.random.split(key)
        a, b = draw(pair_key, jnp.zeros_like(log_policy), 2, PAIRS)
        a_wins = jax.random.bernoulli(vote_key, task.p[a, b])
        pair = jnp.stack([jnp.where(a_wins, a, b), jnp.where(a_wins, b, a)])
        return pair_loss(*log_policy[pair], *task.log_reference[pair]).mean()

    return loss


def imitate(key: Array, log_policy: Array, habit: Array) -> Array:
    """Supervised learning, which makes the reference."""
    return -log_policy[draw(key, jnp.log(habit), PAIRS)].mean()


def _rlhf_target(task: Task) -> Array:
    return nd.targets.rlhf(task.rewards, task.log_reference, BETA).policy


METHODS = [
    Method(f"RLHF, β = {BETA}", online(plain, BETA), _rlhf_target),
    Method(f"DPO, β = {BETA}", offline(partial(nd.losses.dpo, beta=BETA)), _rlhf_target),
    Method(
        "Preference matching",
        online(partial(matching, log_alpha=-math.inf), beta=0),
        lambda task: nd.targets.preference_matching(task.rewards).policy,
    ),
    Method(
        f"Conditional, α = {math.exp(LOG_ALPHA):.1f}",
        online(partial(matching, log_alpha=LOG_ALPHA), beta=0),
        lambda task: nd.targets.conditional(task.rewards, task.log_reference, LOG_ALPHA).policy,
    ),
    Method(
        "PMO, α = β = 0.5",
        offline(partial(nd.losses.pmo, alpha=0.5, beta=0.5)),
        lambda task: nd.targets.pmo(task.rewards, task.log_reference, 0.5, 0.5).policy,
    ),
    Method(
        f"Nash-RS, τ = {TAU}",
        online(against_best_reply, beta=1),
        lambda task: nd.nash(task.p, task.log_reference, TAU).policy,
    ),
]
