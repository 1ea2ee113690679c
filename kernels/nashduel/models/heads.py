"""Networks from the embeddings of a prompt and its responses to the log-odds of each pair."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax

if TYPE_CHECKING:
    from jaxtyping import Float

_linear = partial(nnx.Linear, precision=lax.Precision.HIGHEST)
_from_zero = partial(_linear, use_bias=False, kernel_init=nnx.initializers.zeros)


class Scaler(nnx.Module):
    """Centres embeddings and gives them unit length on average, whatever their encoder's habit."""

    def __init__(self, dimensions: int) -> None:
        self.centre = nnx.Variable(jnp.zeros(dimensions, jnp.float32))
        self.scale = nnx.Variable(jnp.ones((), jnp.float32))

    def adapt(self, embeddings: Float[Array, "rows d"]) -> None:
        # One scale for all axes keeps the encoder's geometry, in which the long axes say the most.
        spread = jnp.sqrt(embeddings.var(axis=0).sum())
        self.centre[...] = embeddings.mean(axis=0)
        self.scale[...] = jnp.where(spread > 0, spread, 1)

    def __call__(self, embeddings: Float[Array, "... d"]) -> Float[Array, "... d"]:
        return (embeddings - jnp.broadcast_to(self.centre[...], embeddings.shape)) / self.scale[...]


class RewardHead(nnx.Module):
    """Bradley–Terry: the log-odds that i beats j are rᵢ − rⱼ.

    The reward is linear in the response, plus a hidden layer that the prompt shifts and gates.
    Without `prompt_dimensions`, prompts have the shape (..., 0).
    """

    def __init__(
        self, dimensions: int, prompt_dimensions: int = 0, hidden: int = 64, *, rngs: nnx.Rngs
    ) -> None:
        self.responses, self.prompts = Scaler(dimensions), Scaler(prompt_dimensions)
        self.linear = _from_zero(dimensions, 1, rngs=rngs)
        self.hidden = _linear(dimensions, hidden, kernel_init=nnx.initializers.normal(1), rngs=rngs)
        self.context = _from_zero(prompt_dimensions, 2 * hidden, rngs=rngs)
        self.output = _from_zero(hidden, 1, rngs=rngs)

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
        scaled = self.responses(responses)
        shift, gate = jnp.split(self.context(self.prompts(prompt))[..., None, :], 2, axis=-1)
        return scaled, jax.nn.gelu(self.hidden(scaled) + shift) * (1 + gate)

    def _rewards(self, scaled: Array, hidden: Array) -> Array:
        return (self.linear(scaled) + self.output(hidden))[..., 0]

    def _log_odds(self, scaled: Array, hidden: Array) -> Array:
        rewards = self._rewards(scaled, hidden)
        return rewards[..., :, None] - rewards[..., None, :]


class PreferenceHead(RewardHead):
    """The log-odds are rᵢ − rⱼ + uᵢ·vⱼ − uⱼ·vᵢ, which is antisymmetric whatever the weights.

    Each of the `rank` planes (uₖ, vₖ) can hold a cycle. `rewards` gives r alone.
    """

    def __init__(
        self,
        dimensions: int,
        prompt_dimensions: int = 0,
        hidden: int = 64,
        rank: int = 8,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dimensions, prompt_dimensions, hidden, rngs=rngs)
        self.u = _linear(hidden, rank, use_bias=False, rngs=rngs)
        self.v = _from_zero(hidden, rank, rngs=rngs)

    def _log_odds(self, scaled: Array, hidden: Array) -> Array:
        turn = jnp.matmul(self.u(hidden), self.v(hidden).mT, precision=lax.Precision.HIGHEST)
        return super()._log_odds(scaled, hidden) + (turn - turn.mT)
