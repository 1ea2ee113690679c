"""Trained models: their encoders, their folders, and the run that trains one."""
