"""Builders of C source and ONNX graphs, shared by every export."""
