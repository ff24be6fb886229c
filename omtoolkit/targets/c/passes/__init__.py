"""Passes. Each takes a list of steps and gives another, and `lowering.py` has their order."""
