"""Finding objects in pictures, and learning to."""
