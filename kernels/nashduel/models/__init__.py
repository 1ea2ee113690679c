"""Reward and preference heads over embeddings, in Flax NNX, and their training with Optax."""

from nashduel.models.heads import PreferenceHead, RewardHead

__all__ = ["PreferenceHead", "RewardHead"]
