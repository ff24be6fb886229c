"""Checking one layer against a plain reference."""
