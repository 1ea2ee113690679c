"""Runs kernels on prompts of mixed sizes: shape buckets, precision and compilation."""
