"""Tuning an RBF support vector machine."""
