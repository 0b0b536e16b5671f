"""Convolution and batch normalization for training: Numba kernels with PyTorch's autograd.

PyTorch's own CPU kernels suit wide layers. On a detector's 16 to 96 channels, these are faster.
Feature maps are (n, height, width, channels) arrays, whose channels fill whole vectors.
"""
