"""The convolutional detector: its model, inference, training, and exports to ONNX and C."""
