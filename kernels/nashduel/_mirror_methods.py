"""The methods of mirror descent, each an `init` and a `step`, with the batch as the last axis.

A policy is kept as its tilt, log(π/μ) up to a constant. That stays finite where μ is 0, and turns
the common step, π^(1−ητ) · μ^(ητ) · exp(ηg), into (1 − ητ) · tilt + ηg.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nashduel._arithmetic import apply
from nashduel._batching import positions
from nashduel._policies import best_opponent, draw, softmax, tilt

if TYPE_CHECKING:
    from jaxtyping import Float, Int, Key


class Game(NamedTuple):
    margin: Float[Array, "n n b"]
    log_reference: Float[Array, "n b"]
    tau: Float[Array, " b"]
    step_size: Float[Array, " b"] | None
    beta: Float[Array, " b"]
    key: Key[Array, " b"] | None
    samples: int

    def policy(self, tilt: Float[Array, "n b"]) -> Float[Array, "n b"]:
        return softmax(self.log_reference + tilt)


class State(NamedTuple):
    tilt: Float[Array, "n b"]
    policy: Float[Array, "n b"]
    """The method's answer so far."""
    payoffs: Float[Array, "n b"]
    """A · policy, which both the next step and the certificate need."""
    step_size: Float[Array, " b"]
    time: Int[Array, " b"]


class Method(NamedTuple):
    init: Callable[[Game, Array, Array], State]
    step: Callable[[Game, State], State]


def _init(
    safe_step: Callable[[Array, Array], Array], game: Game, tilt: Array, time: Array
) -> State:
    step_size = game.step_size
    if step_size is None:
        step_size = safe_step(game.tau, jnp.abs(game.margin).max(axis=(0, 1)))
    policy = game.policy(tilt)
    return State(tilt, policy, apply(game.margin, policy), step_size, time)


# Each rule takes τ and L = max |A|. A step of 0 says that no safe one exists.
_init_cautious = partial(_init, lambda tau, bound: jnp.where(tau > 0, tau / (tau**2 + bound**2), 0))
_init_lookahead = partial(_init, lambda tau, bound: 1 / jnp.maximum(tau + 2 * bound, 1e-30))
_init_scheduled = partial(_init, lambda tau, _: jnp.where(tau > 0, 1 / tau, 0))
_init_averaged = partial(_init, lambda tau, _: jnp.ones_like(tau))


def _towards(game: Game, state: State, payoffs: Array, eta: Array) -> Float[Array, "n b"]:
    return (1 - eta * game.tau)[None] * state.tilt + eta[None] * payoffs


def _advance(game: Game, state: State, tilt: Array, policy: Array | None = None) -> State:
    policy = game.policy(tilt) if policy is None else policy
    return State(tilt, policy, apply(game.margin, policy), state.step_size, state.time + 1)


def _decaying(game: Game, state: State) -> Float[Array, " b"]:
    """η_t = 2/(τ(t+2)) once that is below the safe step, unless the caller fixed η."""
    if game.step_size is not None:
        return state.step_size
    return jnp.minimum(state.step_size, 2 / (game.tau * (state.time + 2)))


def _online(game: Game, state: State) -> State:
    return _advance(game, state, _towards(game, state, state.payoffs, state.step_size))


def _magnetic(game: Game, state: State) -> State:
    eta = state.step_size / (1 + state.step_size * game.tau)
    return _advance(game, state, _towards(game, state, state.payoffs, eta))


def _extragradient(game: Game, state: State) -> State:
    ahead = _online(game, state)
    return _advance(game, state, _towards(game, state, ahead.payoffs, state.step_size))


def _against_mixture(game: Game, state: State, share: Array, eta: Array) -> State:
    """A step against the geometric mixture π^(1−share) · μ^share."""
    mixture = game.policy((1 - share)[None] * state.tilt)
    return _advance(game, state, _towards(game, state, apply(game.margin, mixture), eta))


def _nash_md(game: Game, state: State) -> State:
    eta = _decaying(game, state)
    return _against_mixture(game, state, eta * game.tau, eta)


def _ipo_md(game: Game, state: State) -> State:
    return _against_mixture(game, state, game.beta, state.step_size)


def _nash_ema(game: Game, state: State) -> State:
    reply = softmax(tilt(game.log_reference, state.payoffs, game.tau))
    mean = state.policy + (reply - state.policy) / (state.time + 2)[None]
    return _advance(game, state, state.tilt, mean)


def _nash_rs(game: Game, state: State) -> State:
    group = _observe(game, state.policy, 2 * state.time)
    opponent = best_opponent(game.margin, group, game.log_reference, game.tau)
    payoffs = apply(game.margin, _observe(game, opponent, 2 * state.time + 1))
    eta = state.step_size if game.key is None else _decaying(game, state)
    return _advance(game, state, _towards(game, state, payoffs, eta))


def _observe(game: Game, policy: Array, turn: Array) -> Float[Array, "n b"]:
    """The policy itself or, given a key, the shares of a fresh sample from it."""
    if game.key is None:
        return policy
    draws = draw(jax.vmap(jax.random.fold_in)(game.key, turn), policy, game.samples)
    return jnp.mean(draws[:, None] == positions(len(policy))[None], axis=0, dtype=policy.dtype)


METHODS = {
    "online": Method(_init_cautious, _online),
    "magnetic": Method(_init_cautious, _magnetic),
    "extragradient": Method(_init_lookahead, _extragradient),
    "nash_md": Method(_init_scheduled, _nash_md),
    "ipo_md": Method(_init_cautious, _ipo_md),
    "nash_ema": Method(_init_averaged, _nash_ema),
    "nash_rs": Method(_init_cautious, _nash_rs),
}
