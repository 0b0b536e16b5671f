"""Training a cascade from images with boxes. `run.train_cascade` is the entry point."""
