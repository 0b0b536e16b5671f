"""Exporting models to ONNX, LIBSVM or C, so that they run without facefront."""
