"""Random labellers, and what theory says about their majorities."""
