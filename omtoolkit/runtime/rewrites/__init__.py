"""Functions from a model to another model."""
