"""Checking one layer against a plain reference, and a whole run against another runtime's."""
