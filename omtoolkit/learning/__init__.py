"""Learners: what runs in the field, and meets one user's samples once each."""
