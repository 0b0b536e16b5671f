"""Small sparse networks, their kernels and their training."""
