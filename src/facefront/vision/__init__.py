"""Turning pictures into what classifiers read."""
