"""Reward and preference heads over embeddings, in Flax NNX, and their training with Optax."""

from nashduel.models._descent import Pairs, log_odds
from nashduel.models.heads import PreferenceHead, RewardHead
from nashduel.models.training import Fit, fit

__all__ = ["Fit", "Pairs", "PreferenceHead", "RewardHead", "fit", "log_odds"]
