"""Losses, optimizers, metrics and the epoch loop."""
