"""Carrying out a schedule on this computer, many samples at a time."""
