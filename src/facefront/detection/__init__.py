"""Detectors, their results, tracking and metrics: all that does not depend on a kind of model."""
