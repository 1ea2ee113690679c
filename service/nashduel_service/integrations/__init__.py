"""Adapters for other frameworks. Each imports its own, which is not a dependency."""
