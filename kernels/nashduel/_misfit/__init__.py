"""What noise alone would do to a Bradley–Terry fit."""
