"""Measurements beside peers; `make bench` runs them and rewrites the tables in docs/."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the peers too, which inherit it
