"""One small policy, and one loop that trains it by any of the methods."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from methods import METHODS, Loss, Task, imitate
from population import HABITS, PROMPTS, RESPONSES, WINS

import nashduel as nd

STEPS, WIDTH = 1000, 16
OPTIMISER = optax.adam(optax.cosine_decay_schedule(0.005, STEPS))


class Policy(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.embed = nnx.Embed(len(PROMPTS), WIDTH, rngs=rngs)
        self.hidden = nnx.Linear(WIDTH, WIDTH, rngs=rngs)
        self.out = nnx.Linear(WIDTH, len(RESPONSES), rngs=rngs)

    def __call__(self, prompts: Array) -> Array:
        return jax.nn.log_softmax(self.out(jnp.tanh(self.hidden(self.embed(prompts)))))


class Outcome(NamedTuple):
    reference: np.ndarray
    """By prompt and response."""
    paths: np.ndarray
    """The policy, by method, step, prompt and response."""
    targets: np.ndarray
    """By method, prompt and response."""

    @property
    def errors(self) -> np.ndarray:
        """Each method's total variation from its target, on its worst prompt."""
        return np.abs(self.paths[:, -1] - self.targets).sum(axis=-1).max(axis=-1) / 2


@partial(jax.jit, static_argnames="loss")
def train(key: Array, policy: Policy, loss: Loss, task: Any) -> tuple[Policy, Array]:
    """The trained policy, and its log-probabilities after each step."""
    prompts = jnp.arange(len(PROMPTS))

    def mean_loss(policy: Policy, key: Array) -> Array:
        return jax.vmap(loss)(nd.sampling.keys(key, prompts), policy(prompts), task).mean()

    def step(state: tuple[Policy, Any], key: Array) -> tuple[tuple[Policy, Any], Array]:
        policy, moments = state
        updates, moments = OPTIMISER.update(jax.grad(mean_loss)(policy, key), moments)
        policy = optax.apply_updates(policy, updates)
        return (policy, moments), policy(prompts)

    start = policy, OPTIMISER.init(policy)
    (policy, _), path = jax.lax.scan(step, start, jax.random.split(key, STEPS))
    return policy, path


def run(seed: int) -> Outcome:
    """Train a reference by imitation, and then a copy of it by each method."""
    rngs = nnx.Rngs(seed)
    reference, path = train(rngs(), Policy(rngs), imitate, HABITS)
    task = Task(nd.preferences(WINS).p, nd.bradley_terry(WINS).rewards, path[-1])
    paths = [train(rngs(), reference, method.loss, task)[1] for method in METHODS]
    targets = [method.target(task) for method in METHODS]
    return Outcome(np.exp(task.log_reference), np.exp(paths), np.array(targets))
