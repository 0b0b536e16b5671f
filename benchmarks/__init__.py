"""Measurements beside peers; `make bench` runs them and rewrites the tables in docs/."""
