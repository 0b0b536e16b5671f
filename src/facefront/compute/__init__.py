"""Vector primitives, and the one seam that runs work in parallel."""
