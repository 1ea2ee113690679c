"""The dynamics that training runs follow towards the Nash policy, on exact preferences."""

from __future__ import annotations

import operator
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from nashduel._batching import iterate, select
from nashduel._game import margins, normalise, regret
from nashduel._mirror_methods import METHODS, Game, Method, State
from nashduel._policies import as_keys, nan_unless, shares
from nashduel._prompts import Prompts

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

__all__ = ["MethodName", "MirrorDescent", "mirror_descent"]

MethodName = Literal[
    "online", "magnetic", "extragradient", "nash_md", "ipo_md", "nash_ema", "nash_rs"
]


class MirrorDescent(NamedTuple):
    policy: Float[Array, "*batch n"]
    exploitability: Float[Array, "*batch"]
    converged: Bool[Array, "*batch"]
    steps: Int[Array, "*batch"]
    trajectory: Float[Array, "*batch max_steps+1 n"] | None
    """If asked for, the policy at the start and after each step. It stays put once stopped."""


def mirror_descent(
    p: ArrayLike,
    method: MethodName = "magnetic",
    tau: ArrayLike = 0.1,
    log_reference: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    step_size: ArrayLike | None = None,
    max_steps: ArrayLike = 10_000,
    tolerance: ArrayLike | None = None,
    start: ArrayLike | None = None,
    start_step: ArrayLike = 0,
    beta: ArrayLike = 0.125,
    key: Array | None = None,
    samples: int = 64,
    trajectory: bool = False,
) -> MirrorDescent:
    """Run `method` on the game of `nash`, until the exploitability is at most `tolerance`.

    `p` has shape (..., n, n); `log_reference`, `mask` and `start` (..., n); the options (...).

    - `online` (INPO), `magnetic` and `nash_rs` converge linearly for τ > 0.
    - `extragradient` also converges for τ = 0, though seldom to the equilibrium nearest μ.
    - `nash_md` (Munos et al., arXiv 2312.00886) converges like 1/T. A fixed step stops short.
    - `nash_ema` returns the mean of its best replies. At τ = 0 it is fictitious play.
    - `ipo_md` does not converge: π^(1−β) · μ^β tends to the equilibrium for τ/(1−β).

    The default `step_size` is safe. At τ = 0 only `extragradient` and `nash_ema` have one, and the
    others take no step. `tolerance` is 1e-9, or 1e-5 in float32. `start` is a policy to resume
    from, and `start_step` the steps that led to it. With a `key`, `nash_rs` estimates its rewards
    from `samples` responses and as many opponents a step. With `trajectory`, `max_steps` must be
    a Python integer. Bad values give NaN and `converged=False`.

    >>> result = mirror_descent(jnp.array([[0.5, 0.6], [0.4, 0.5]]), tau=0.1)
    >>> round(float(result.policy[0]), 1), bool(result.converged)
    (0.7, True)
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {list(METHODS)}, not {method!r}")
    if key is not None and method != "nash_rs":
        raise ValueError(f"only nash_rs takes a key: {method} draws no samples")
    options = _Options(tau, step_size, beta, tolerance, max_steps, start_step, key, start)
    length = operator.index(max_steps) if trajectory else None  # type: ignore[arg-type]
    result: MirrorDescent = _run(p, log_reference, mask, options, method, samples, length)
    return result


class _Options(NamedTuple):
    """As the caller gave them or, inside a chunk, as arrays with one value a lane."""

    tau: Any
    step_size: Any
    beta: Any
    tolerance: Any
    max_steps: Any
    start_step: Any
    key: Any
    start: Any


@partial(jax.jit, static_argnames=("method", "samples", "length"))
def _run(
    p: ArrayLike,
    log_reference: ArrayLike | None,
    mask: ArrayLike | None,
    options: _Options,
    method: str,
    samples: int,
    length: int | None,
) -> MirrorDescent:
    prompts = Prompts.of_matrix(p)
    tolerance = options.tolerance
    if tolerance is None:
        tolerance = 1e-9 if prompts.first[0].dtype == jnp.float64 else 1e-5
    given = {
        "tau": prompts.option(options.tau),
        "beta": prompts.option(options.beta),
        "tolerance": prompts.option(tolerance),
        "max_steps": (jnp.asarray(options.max_steps, jnp.int32), 0),
        "start_step": (jnp.asarray(options.start_step, jnp.int32), 0),
    }
    if options.step_size is not None:
        given["step_size"] = prompts.option(options.step_size)
    if options.key is not None:
        given["key"] = as_keys(options.key), 0
    if options.start is not None:
        given["start"] = prompts.vector(options.start, "start")

    def kernel(p: Array, log_reference: Array, mask: Array, *values: Array) -> MirrorDescent:
        own = options._replace(**dict(zip(given, values, strict=True)))
        log_reference = normalise(log_reference, mask)
        margin = margins(p, log_reference > -jnp.inf)
        game = Game(margin, log_reference, own.tau, own.step_size, own.beta, own.key, samples)
        return _descend(METHODS[method], game, own, length)

    reference = prompts.vector(log_reference, "log_reference")
    return prompts.map(kernel, reference, prompts.mask(mask), *given.values())


def _descend(method: Method, game: Game, options: _Options, length: int | None) -> MirrorDescent:
    valid = (game.tau >= 0) & (game.tau < jnp.inf) & (game.beta >= 0) & (game.beta <= 1)
    valid &= (options.start_step >= 0) & ~jnp.isnan(game.margin).any(axis=(0, 1))
    if game.step_size is not None:
        valid &= (game.step_size > 0) & (game.step_size < jnp.inf)
    start = nan_unless(valid, _starting_tilt(game, options.start))

    def certify(state: State) -> tuple[State, Array]:
        gap = regret(state.payoffs, state.policy, game.log_reference, game.tau)
        return state, nan_unless(~jnp.isnan(state.policy.sum(axis=0)), gap)

    def step(carry: tuple[State, Array]) -> tuple[State, Array]:
        return certify(method.step(game, carry[0]))

    def finished(carry: tuple[State, Array]) -> Array:
        state, gap = carry
        spent = state.time - options.start_step >= options.max_steps
        done: Array = ~(gap > options.tolerance) | spent | (state.step_size == 0)
        return done

    def record(carry: tuple[State, Array], _: None) -> tuple[tuple[State, Array], Array]:
        return select(finished(carry), carry, step(carry)), carry[0].policy

    first = certify(method.init(game, start, options.start_step))
    if length is None:
        (state, gap), path = iterate(step, first, finished, options.max_steps.max()), None
    else:
        (state, gap), path = lax.scan(record, first, length=length + 1)
    steps = state.time - options.start_step
    return MirrorDescent(state.policy, gap, gap <= options.tolerance, steps, path)


def _starting_tilt(game: Game, start: Float[Array, "n b"] | None) -> Float[Array, "n b"]:
    if start is None:
        return jnp.zeros_like(game.log_reference)
    playing = game.log_reference > -jnp.inf
    start = shares(start, playing)
    # A multiplicative step could never revive a response with no mass at all.
    revived = jnp.log(jnp.finfo(start.dtype).eps)
    return jnp.where(start == 0, revived, jnp.log(start) - game.log_reference)
