"""What a model computes: its graph, its kernels, and running and training them."""
