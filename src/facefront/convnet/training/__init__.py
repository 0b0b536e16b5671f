"""Training a convolutional detector, and evolving its architecture."""
