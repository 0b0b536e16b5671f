"""The first paper's windows, scanned by a cascade of networks."""
