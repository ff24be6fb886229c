"""Models, kernels and their execution, as onert-micro does it."""
