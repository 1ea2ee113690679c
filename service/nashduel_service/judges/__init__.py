"""Judges, which turn the texts of responses into preferences."""
