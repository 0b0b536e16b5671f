"""Image processing for classifiers: cutting out windows, normalizing them, Gabor features."""
