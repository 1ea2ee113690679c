"""The Bradley–Terry model: its fit, its misfit, and the pairs that it fills in."""
