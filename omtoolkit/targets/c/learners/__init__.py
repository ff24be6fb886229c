"""Generated C for a learner."""
