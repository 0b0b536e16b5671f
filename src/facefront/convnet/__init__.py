"""The convolutional detector: what it is made of, and how it is run."""
