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

_linear = partial(nnx.Linear, use_bias=False, precision=lax.Precision.HIGHEST)
_from_zero = partial(_linear, kernel_init=nnx.initializers.zeros)


class Scaler(nnx.Module):
    """Centres embeddings and gives their axes a mean variance of 1, whatever the encoder."""

    def __init__(self, dimensions: int) -> None:
        self.centre = nnx.Variable(jnp.zeros(dimensions, jnp.float32))
        self.scale = nnx.Variable(jnp.ones((), jnp.float32))

    def adapt(self, embeddings: NDArray[np.floating]) -> None:
        # One scale for all axes keeps the encoder's geometry, in which the long axes say the most.
        spread = np.float32(
            np.sqrt(embeddings.var(axis=0, dtype=float).sum() / max(embeddings.shape[1], 1))
        )
        self.centre.set_value(jnp.asarray(embeddings.mean(axis=0, dtype=float), jnp.float32))
        self.scale.set_value(jnp.asarray(spread or 1, jnp.float32))

    def __call__(self, embeddings: Float[Array, "... d"]) -> Float[Array, "... d"]:
        return (embeddings - jnp.broadcast_to(self.centre[...], embeddings.shape)) / self.scale[...]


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

    def _features(self, prompt: Array, responses: Array) -> tuple[Array, Array]:
        """The scaled prompt, and each scaled response followed by its hidden layer."""
        scaled = self.responses(responses)
        features = jnp.concatenate([scaled, jax.nn.gelu(self.hidden(scaled))], axis=-1)
        return self.prompts(prompt)[..., None, :], features

    def _rewards(self, prompt: Array, features: Array) -> Array:
        scaled, hidden = jnp.split(features, [self.linear.in_features], axis=-1)
        suited = jnp.sum(jnp.tanh(self.asked(prompt)) * self.offered(features), axis=-1)
        return (self.linear(scaled) + self.output(hidden))[..., 0] + suited

    def _log_odds(self, prompt: Array, features: Array) -> Array:
        rewards = self._rewards(prompt, features)
        return rewards[..., :, None] - rewards[..., None, :]


class PreferenceHead(RewardHead):
    """The log-odds are rᵢ − rⱼ + uᵢ·vⱼ − uⱼ·vᵢ, which is antisymmetric whatever the weights.

    Each of the `rank` planes (uₖ, vₖ) can hold a cycle, which the prompt can turn up or off.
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
        self.gate = _from_zero(prompt_dimensions, rank, rngs=rngs)

    def _log_odds(self, prompt: Array, features: Array) -> Array:
        u, v = self.u(features) * (1 + jnp.tanh(self.gate(prompt))), self.v(features)
        turn = jnp.matmul(u, v.mT, precision=lax.Precision.HIGHEST)
        return super()._log_odds(prompt, features) + (turn - turn.mT)
