"""The SVM solver. `smo.py` holds the basic step; `dense.py` and `decomposition.py` drive it."""
