"""Learning a cascade from pictures with boxes."""
