"""A reward function for TRL's GRPO and RLOO trainers. Importing it loads neither them nor JAX."""

from nashduel_service.integrations.trl.reward import GroupReward

__all__ = ["GroupReward"]
