"""Comparing a whole run with another side's."""
