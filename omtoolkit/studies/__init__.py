"""Which learner to ship, and what a new user can expect of it."""
