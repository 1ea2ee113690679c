"""Exact equilibria of zero-sum games. `solver` shows how the other modules fit together."""
