"""Running a model one step at a time, forwards and back."""
