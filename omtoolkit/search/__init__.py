"""Finding the plan that is worth its RAM."""
