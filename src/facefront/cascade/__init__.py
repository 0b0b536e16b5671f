"""Sliding-window detectors, after Wiegand, Igel and Handmann: a cascade, and a single network."""
