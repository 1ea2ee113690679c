"""Networks from the embeddings of a prompt and its responses to the log-odds of each pair."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax
from numpy.typing import NDArray

if TYPE_CHECKING:
    from jaxtyping import Float

_linear = partial(
    nnx.Linear,
    use_bias=False,
    precision=lax.Precision.HIGHEST,
    # A normal draw takes several times as long to compile.
    kernel_init=nnx.initializers.lecun_uniform(),
)
_from_zero = partial(_linear, kernel_init=nnx.initializers.zeros)
# No axis ends further than this factor from the median's spread, unless it is mere rounding.
_UNEVEN, _ROUNDING = 3, 1e-5

Features = tuple[Array, Array]
"""Each scaled response, and its hidden layer."""


class Scaler(nnx.Module):
    """Centres embeddings and gives their axes a mean variance of 1, whatever the encoder."""

    def __init__(self, dimensions: int) -> None:
        self.centre = nnx.Variable(jnp.zeros(dimensions, jnp.float32))
        self.scale = nnx.Variable(jnp.ones(dimensions, jnp.float32))

    def adapt(self, embeddings: NDArray[np.floating]) -> None:
        """Keeps an encoder's geometry, but evens out axes in other units, such as a length."""
        self.centre.set_value(jax.device_put(np.float32(embeddings.mean(axis=0, dtype=float))))
        spread = embeddings.std(axis=0, dtype=float)
        if spread.any():
            usual = np.quantile(spread[spread > 0], 0.5, method="lower")
            even = np.clip(spread, usual / _UNEVEN, usual * _UNEVEN)
            unit = np.where(spread > _ROUNDING * usual, spread / even, 1)
            scale = unit * np.sqrt(np.mean((spread / unit) ** 2))
            self.scale.set_value(jax.device_put(np.float32(scale)))

    def __call__(self, embeddings: Float[Array, "... d"]) -> Float[Array, "... d"]:
        centre, scale = (
            jnp.broadcast_to(x[...], embeddings.shape) for x in (self.centre, self.scale)
        )
        return (embeddings - centre) / scale


class LinearTerm(nnx.Module):
    """The linear term of a head's reward, which trains alone at a fraction of the head's cost."""

    def __init__(self, head: RewardHead) -> None:
        self.responses, self.linear = head.responses, head.linear

    def __call__(self, _: Array, responses: Float[Array, "... n d"]) -> Float[Array, "... n n"]:
        return _differences(self.linear(self.responses(responses))[..., 0])


class RewardHead(nnx.Module):
    """Bradley–Terry: the log-odds that i beats j are rᵢ − rⱼ.

    The reward is linear in the response, plus a hidden layer, plus a product of `rank` terms by
    which the prompt changes what is good. Without `prompt_dimensions`, prompts have shape (..., 0).
    """

    def __init__(
        self,
        dimensions: int,
        prompt_dimensions: int = 0,
        hidden: int = 32,
        rank: int = 8,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.responses, self.prompts = Scaler(dimensions), Scaler(prompt_dimensions)
        self.linear = _from_zero(dimensions, 1, rngs=rngs)
        self.hidden = _linear(dimensions, hidden, use_bias=True, rngs=rngs)
        self.output = _from_zero(hidden, 1, rngs=rngs)
        self.asked = _from_zero(prompt_dimensions, rank, rngs=rngs)
        self.offered = _linear(dimensions + hidden, rank, rngs=rngs)

    def __call__(
        self, prompt: Float[Array, "... p"], responses: Float[Array, "... n d"]
    ) -> Float[Array, "... n n"]:
        """The log-odds that the row beats the column."""
        return self._log_odds(*self._features(prompt, responses))

    def rewards(
        self, prompt: Float[Array, "... p"], responses: Float[Array, "... n d"]
    ) -> Float[Array, "... n"]:
        return self._rewards(*self._features(prompt, responses))

    def _features(self, prompt: Array, responses: Array) -> tuple[Array, Features]:
        scaled = self.responses(responses)
        return self.prompts(prompt)[..., None, :], (scaled, jax.nn.gelu(self.hidden(scaled)))

    def _rewards(self, prompt: Array, features: Features) -> Array:
        scaled, hidden = features
        suited = jnp.sum(jnp.tanh(self.asked(prompt)) * _apply(self.offered, features), axis=-1)
        return (self.linear(scaled) + self.output(hidden))[..., 0] + suited

    def _log_odds(self, prompt: Array, features: Features) -> Array:
        return _differences(self._rewards(prompt, features))


class PreferenceHead(RewardHead):
    """The log-odds are rᵢ − rⱼ + t / (1 + |ct|), with t = uᵢ·vⱼ − uⱼ·vᵢ, so always antisymmetric.

    Each of the `rank` planes (uₖ, vₖ) can hold a cycle, which the prompt can turn up or off. The
    damping c lets a majority stay at one size however far apart two responses lie.
    `rewards` gives r alone.
    """

    def __init__(
        self,
        dimensions: int,
        prompt_dimensions: int = 0,
        hidden: int = 32,
        rank: int = 8,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dimensions, prompt_dimensions, hidden, rank, rngs=rngs)
        self.u = _linear(dimensions + hidden, rank, rngs=rngs)
        self.v = _from_zero(dimensions + hidden, rank, rngs=rngs)
        self.damping = nnx.Param(jnp.zeros((), jnp.float32))
        self.gate = _from_zero(prompt_dimensions, rank, rngs=rngs)

    def _log_odds(self, prompt: Array, features: Features) -> Array:
        u = _apply(self.u, features) * (1 + jnp.tanh(self.gate(prompt)))
        turn = jnp.sum(u[..., :, None, :] * _apply(self.v, features)[..., None, :, :], axis=-1)
        turn -= turn.mT
        damped = turn / (1 + jnp.abs(self.damping[...]) * jnp.abs(turn))
        return super()._log_odds(prompt, features) + damped


def _apply(layer: nnx.Linear, features: Features) -> Array:
    """As if to their concatenation, which training would build for every copy of the head."""
    kernels = jnp.split(layer.kernel[...], [features[0].shape[-1]])
    direct, through = map(partial(jnp.matmul, precision=layer.precision), features, kernels)
    return direct + through


def _differences(rewards: Array) -> Array:
    return rewards[..., :, None] - rewards[..., None, :]
