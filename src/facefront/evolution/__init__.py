"""Evolving networks that trade cost against error."""
